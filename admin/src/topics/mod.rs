//! Calls about topics. Those that change one return only once the brokers' metadata shows the change.

mod agreement;
mod config;
mod create;
mod delete;
mod describe;
mod grow;

pub use config::{ConfigChanges, TopicSetting};
pub use create::NewTopic;
pub use describe::{PartitionDescription, TopicDescription};
