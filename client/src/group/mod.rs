//! Being a member of a consumer group. Nothing here has a socket or a clock: the consumer's task does the I/O.

mod assignor;
mod member;
mod membership;
mod settings;

use std::collections::BTreeSet;

pub use assignor::Assignor;
pub use member::GroupMember;
pub use membership::is_loss;
pub(crate) use membership::{Action, Answer, Catalog, Membership, Question, Shape};
pub use settings::GroupProtocol;
pub(crate) use settings::GroupSettings;

/// Topics and partition numbers.
pub(crate) type Partitions = BTreeSet<(String, i32)>;
