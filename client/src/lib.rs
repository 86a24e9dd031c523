//! Connections, metadata, the producer and the consumer of fencepost.
