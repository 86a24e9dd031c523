//! Calls about transactional ids, each of which goes to the id's coordinator.

mod describe;
mod fence;
mod list;

pub(crate) use describe::Describe;
pub use describe::{TransactionDescription, TransactionState};
pub use fence::Fenced;
pub(crate) use list::list;
pub use list::{ListedTransaction, TransactionFilter, TransactionList};
