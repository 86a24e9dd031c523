//! Administration of Kafka transactions and topics.
