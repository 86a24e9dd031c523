//! The client against Apache Kafka, the fault proxy and the scripted broker.

mod connections;
mod consumer;
mod deposed;
mod group;
mod log;
mod metadata;
mod metrics;
mod other_cluster;
mod producer;
mod security;
mod traffic;
