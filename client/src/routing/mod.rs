//! Which broker a request is for.

mod coordinator;

pub use coordinator::Coordinator;

use crate::cluster::Topic;

/// Which broker a request is for.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// Whichever answers.
    Any,
    /// The broker with this id.
    Broker(i32),
    /// The broker that takes requests for the controller.
    Controller,
    /// The leader of a partition.
    Leader(&'a Topic, i32),
    /// The coordinator of a transactional id or a group.
    Coordinator(&'a Coordinator),
}
