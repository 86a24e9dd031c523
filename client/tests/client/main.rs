//! The client against Apache Kafka, the fault proxy and the scripted broker.

mod consumer;
mod producer;
