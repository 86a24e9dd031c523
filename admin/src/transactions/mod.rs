//! Calls about transactional ids, each of which goes to the id's coordinator.

mod describe;
mod fence;
mod list;

pub use fence::Fenced;
pub use list::{TransactionFilter, TransactionList};
