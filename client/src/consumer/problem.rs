//! What can go wrong in a consumer, put into words.

use fencepost_protocol::records::RecordError;
use snafu::Snafu;

use super::assignment::Start;
use crate::error::{Compose, Error, ErrorClass, ErrorKind};

#[derive(Debug, Snafu)]
pub(super) enum Problem {
    #[snafu(display("partition {partition} of topic {topic:?} is not assigned to this consumer"))]
    NotAssigned { topic: String, partition: i32 },
    #[snafu(display("{offset} is not an offset: offsets start at 0"))]
    NegativeOffset { offset: i64 },
    #[snafu(display("{timestamp} is not a time: times are milliseconds since 1970"))]
    NegativeTime { timestamp: i64 },
    #[snafu(display("a subscription needs at least one topic"))]
    NoTopics,
    #[snafu(display(
        "the consumer is no longer a member, and its partitions may have other owners, who read on from the last commit"
    ))]
    Lost,
    #[snafu(display(
        "the log was truncated at offset {end}, so the records that were read from there on are gone; seek to {end}, \
         or choose a policy with `on_out_of_range`"
    ))]
    Truncated { end: i64 },
    #[snafu(display("the consumer has no group; give it one with `ConsumerBuilder::group`"))]
    NoGroup,
    #[snafu(display("a group id cannot be empty"))]
    EmptyGroup,
    #[snafu(display("the group has active members, and only they can commit; stop them or use another group"))]
    GroupInUse,
    #[snafu(display("the partition does not hold that offset; seek, or choose a policy with `on_out_of_range`"))]
    OutOfRange,
    #[snafu(display(
        "the topic was deleted and created again, so its offsets have started anew; seek, or choose a policy with \
         `on_out_of_range`"
    ))]
    Recreated,
    #[snafu(display(
        "the offset was stored in leader epoch {stored}, and the brokers that answer know only epoch {known}; they may \
         have lost their controller, or else the offset is from another topic of this name, and takes a seek"
    ))]
    MetadataBehind { stored: i32, known: i32 },
    #[snafu(display("the broker's reply leaves the partition out"))]
    LeftOut,
    #[snafu(display("the batch there is damaged: it claims more bytes than the broker has of it"))]
    Fragment,
    #[snafu(display("the batch at offset {offset} is damaged: its offsets are out of order"))]
    Disorder { offset: i64 },
    #[snafu(display(
        "the batch at offset {offset} decompresses to more than {limit} bytes; raise `max_decompressed_bytes`, or seek \
         to offset {next} to skip it"
    ))]
    OverLimit { offset: i64, next: i64, limit: usize },
    #[snafu(display("{source}"))]
    Unreadable { source: RecordError },
    #[snafu(display("{source}; by its header, a seek to offset {next} skips it"))]
    Skippable { source: RecordError, next: i64 },
}

#[doc(hidden)]
impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let kind = match &problem {
            Problem::NotAssigned { .. }
            | Problem::NegativeOffset { .. }
            | Problem::NegativeTime { .. }
            | Problem::NoTopics
            | Problem::NoGroup
            | Problem::EmptyGroup => ErrorKind::InvalidInput,
            Problem::GroupInUse | Problem::Lost => ErrorKind::Broker,
            Problem::OutOfRange | Problem::Recreated | Problem::Truncated { .. } => ErrorKind::OffsetOutOfRange,
            Problem::LeftOut | Problem::MetadataBehind { .. } => {
                return Error::new(ErrorKind::Broker, problem).classed(ErrorClass::Retriable);
            }
            Problem::Fragment | Problem::Disorder { .. } => ErrorKind::Malformed,
            Problem::OverLimit { .. } => ErrorKind::TooLarge,
            Problem::Unreadable { source } | Problem::Skippable { source, .. } => match source {
                RecordError::UnsupportedMagic { .. } | RecordError::CodecOff { .. } => ErrorKind::Unsupported,
                _ => ErrorKind::Malformed,
            },
        };
        Error::new(kind, problem)
    }
}

/// Refuses a negative offset, which brokers take for a special value.
pub(super) fn check_offset(offset: i64) -> Result<(), Problem> {
    if offset < 0 { Err(Problem::NegativeOffset { offset }) } else { Ok(()) }
}

pub(super) fn check_start(start: Start) -> Result<(), Problem> {
    match start {
        Start::Offset(offset) => check_offset(offset),
        Start::Time(timestamp) if timestamp < 0 => Err(Problem::NegativeTime { timestamp }),
        Start::Beginning | Start::End | Start::Time(_) => Ok(()),
    }
}
