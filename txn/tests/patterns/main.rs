//! Salvage, the sink, the source writer, shards and the cache, against Apache Kafka. Java's consumer is the judge.

mod cache;
mod child;
mod late_offsets;
mod rights;
mod salvage;
mod salvage_crashes;
mod salvage_failures;
mod salvage_quotas;
mod salvage_receipts;
mod salvage_superseded;
mod shard;
mod sink;
mod sink_crashes;
mod sink_recovery;
mod source;
mod source_restarts;
mod stage;
