//! Kafka transactions that can be committed after a crash.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.

#![forbid(unsafe_code)]

mod coordinator;
mod producer;
mod protocol;
mod resolution;
mod resume;
mod token;
mod witness;

pub use producer::{Prepared, Transaction, TransactionWriter, TransactionalProducer, TransactionalProducerBuilder};
pub use protocol::Protocol;
pub use resolution::{Evidence, Finding, PartitionFinding, Resolution};
pub use resume::{Resume, ResumeById, resume, resume_by_id};
pub use token::{Token, TokenPartition};
