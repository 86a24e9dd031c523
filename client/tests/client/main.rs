//! The client against Apache Kafka, the fault proxy and the scripted broker.

mod connections;
mod consumer;
mod group;
mod metadata;
mod metrics;
mod producer;
mod security;
mod traffic;
