//! Kafka transactions that can be committed after a crash.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.

#![forbid(unsafe_code)]

mod cache;
mod coordinator;
mod inquiry;
mod markers;
mod outcome;
mod pipeline;
mod producer;
mod proof;
mod protocol;
mod resolution;
mod resume;
mod salvage;
mod sink;
mod source;
mod stored;
mod token;

pub use cache::{CachedProducer, ProducerCache};
pub use markers::HeldPartition;
pub use pipeline::{Pipeline, PipelineSummary};
pub use producer::{Prepared, Transaction, TransactionWriter, TransactionalProducer, TransactionalProducerBuilder};
pub use proof::{Finding, PartitionFinding};
pub use protocol::Protocol;
pub use resolution::{Evidence, Resolution};
pub use resume::{Resume, ResumeById, resume, resume_by_id};
pub use salvage::{OnSuperseded, Salvage, SalvageProgress, SalvageStep, Salvaged, salvage};
pub use sink::{CheckpointSink, CheckpointSinkBuilder, OnAborted, Recovered, SinkState};
pub use source::{
    Boundary, Offered, PositionStore, SequencedShard, SourceWriter, SourceWriterBuilder, TransactionSizes,
};
pub use token::{Token, TokenPartition};
