//! Calls about topics. Those that change one return only once the brokers' metadata shows the change.

mod agreement;
mod create;

pub use create::NewTopic;
