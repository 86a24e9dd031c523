//! Deciding what became of a transaction, for its live writer, for a token's holder and by id alike.
//!
//! There are two witnesses. The coordinator makes a [`Claim`], by how it answers EndTxn (`end_txn`) or by the state that
//! it describes (`claim`). Each partition's log gives a finding (`crate::proof`). One `table` turns those into an
//! outcome, with no I/O, and the `executor` gathers them. Without a token there are no logs to read, and `by_id` gathers
//! the claim.
//!
//! - The logs outrank the coordinator, because they are what readers see.
//! - A refusal proves nothing. A commit followed by a new owner is refused just as a timeout is.
//! - A claim comes only from a broker that is known to be the coordinator, and not merely to believe so.
//! - A transaction that is known to have lost records is never a plain success.

mod adoption;
pub(crate) mod by_id;
mod claim;
mod end_txn;
mod executor;
mod loss;
mod table;

pub(crate) use adoption::{commit_if_adopted, has_adopted_a_commit};
pub(crate) use claim::{Claim, Subject};
pub(crate) use end_txn::{History, is_no_answer};
pub(crate) use executor::{BRIEF_WAIT, Ended, Wait, coordinators_share, end, prove, status};
pub(crate) use loss::{StoredBy, find_loss, find_truncation};
pub(crate) use table::{Facts, Progress, decide};
