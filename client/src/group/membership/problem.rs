//! What ends a membership, put into words.

use std::time::Duration;

use fencepost_protocol::{DecodeError, EncodeError, ErrorCode};
use snafu::Snafu;

use crate::error::{Compose, Error, ErrorClass, ErrorKind};

/// Why a member is out of its group, which it then joins again.
#[derive(Debug, PartialEq, Eq, Snafu)]
pub(crate) enum Loss {
    #[snafu(display(
        "nothing was read for {limit:?}, so the member has left until the next read; raise max.poll.interval.ms"
    ))]
    Unread { limit: Duration },
    #[snafu(display("the coordinator has not answered for {limit:?} (session.timeout.ms), so the member joins again"))]
    Unanswered { limit: Duration },
    #[snafu(display("the group has gone on without this member ({code}), which joins again"))]
    Removed { code: ErrorCode },
    #[snafu(display("the group has had a generation without this member, which joins again"))]
    Skipped,
}

/// Whether a background failure tells why a member is out of its group. No call returns those.
pub fn is_loss(error: &Error) -> bool {
    error.is::<Loss>()
}

#[derive(Debug, Snafu)]
pub(super) enum Unusable {
    #[snafu(display("the coordinator chose assignor {chosen:?}, which this member did not offer"))]
    Assignor { chosen: String },
    #[snafu(display("the subscription of member {member:?} is damaged: {source}"))]
    Subscription { member: String, source: DecodeError },
    #[snafu(display("the assignment from the group's leader is damaged: {source}"))]
    Assignment { source: DecodeError },
    #[snafu(display("{source}"))]
    Unwritable { source: EncodeError },
    #[snafu(display("{advice}"))]
    Refused { advice: &'static str },
}

#[doc(hidden)]
impl From<Unusable> for Error {
    fn from(problem: Unusable) -> Self {
        let kind = match problem {
            Unusable::Assignor { .. } | Unusable::Subscription { .. } | Unusable::Assignment { .. } => {
                ErrorKind::Malformed
            }
            Unusable::Unwritable { .. } => ErrorKind::InvalidInput,
            Unusable::Refused { .. } => ErrorKind::Broker,
        };
        Error::new(kind, problem)
    }
}

/// The error for a code after which joining again would not help.
pub(super) fn refusal(code: ErrorCode, message: Option<&str>) -> Error {
    let advice = match code {
        ErrorCode::FENCED_INSTANCE_ID => "another consumer has joined with the same instance id",
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
            "its members have no assignor in common with this one; see `assignors`"
        }
        ErrorCode::INVALID_SESSION_TIMEOUT => {
            "the session timeout must lie between the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        _ => return Error::refused_with(code, message),
    };
    let class = if code == ErrorCode::FENCED_INSTANCE_ID { ErrorClass::Fenced } else { ErrorClass::Fatal };
    Error::from(Unusable::Refused { advice }).classed(class).because(Error::refused_with(code, message))
}
