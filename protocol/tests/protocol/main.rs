//! The crate against what Kafka's Java classes wrote, against itself, and against damaged input.

mod allocations;
mod batches;
mod compression;
mod consumer_protocol;
mod damage;
mod fixtures;
mod framing;
mod java_batches;
mod java_frames;
mod reading;
mod round_trips;
mod seeded;
mod tables;
