//! Apache Kafka, its Java client and a fault proxy, for the tests.
