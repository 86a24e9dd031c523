//! A Kafka client in pure Rust whose transactions can be committed after a crash.
