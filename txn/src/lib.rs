//! Kafka transactions that can be committed after a crash.
