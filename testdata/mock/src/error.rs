//! Why the broker could not start, or do what a test asked.

use std::{fmt, io};

use snafu::Snafu;

/// Why the broker could not start, or do what a test asked. The message says how to put it right.
#[derive(Debug)]
pub struct Error(Cause);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(cause)
    }
}

#[derive(Debug, Snafu)]
pub(crate) enum Cause {
    #[snafu(display("the embedded broker needs a tokio runtime; start it from async code"))]
    NoRuntime,
    #[snafu(display("cannot listen on 127.0.0.1:{port}: {error}; choose another port, or 0 for any that is free"))]
    Listen { port: u16, error: io::Error },
    #[snafu(display("{setting} must be from {min} to {max}, and is {value}"))]
    OutOfRange { setting: &'static str, value: i64, min: i64, max: i64 },
    #[snafu(display("there is no node {node}; the nodes are 1 to {nodes}"))]
    NoSuchNode { node: i32, nodes: usize },
    #[snafu(display("node {node} is stopped or deposed; start it first"))]
    Stopped { node: i32 },
    #[snafu(display("there is no topic {topic:?}; create it first"))]
    NoSuchTopic { topic: String },
    #[snafu(display("topic {topic:?} has no partition {partition}; its partitions are 0 to {last}"))]
    NoSuchPartition { topic: String, partition: i32, last: usize },
    #[snafu(display("cannot create topic {topic:?}: {reason}"))]
    CreateTopic { topic: String, reason: String },
    #[snafu(display("cannot expire {id:?}: it has no open transaction, or its coordinator is stopped or jammed"))]
    NothingOpen { id: String },
    #[snafu(display("cannot expire {id:?}: the coordinator does not know it, or its transaction has not ended"))]
    NotIdle { id: String },
    #[snafu(display(
        "cannot take records out of {topic}: the embedded broker keeps its coordinators' state elsewhere"
    ))]
    Internal { topic: String },
    #[snafu(display("cannot read topic {topic:?}: {reason}"))]
    Unreadable { topic: String, reason: String },
}

pub(crate) fn within(setting: &'static str, value: impl Into<i64>, min: i64, max: i64) -> Result<(), Cause> {
    let value = value.into();
    if (min..=max).contains(&value) { Ok(()) } else { Err(Cause::OutOfRange { setting, value, min, max }) }
}
