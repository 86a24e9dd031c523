//! Shows that each part of the harness does what the other crates' tests rely on.

mod cluster;
mod failures;
mod java;
mod proxy;
mod stub;
mod wire;
