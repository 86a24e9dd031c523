//! The handles of one transaction.

use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_client::seam::{Compose, Identity, Inlet, lock};
use fencepost_client::{Error, ErrorClass, ErrorKind, GroupMember, Offsets, Result};

use super::command::{Command, GroupOffsets};
use super::{Answer, Mailbox};
use crate::coordinator::Decision;
use crate::{Protocol, Token, resume};

/// An open transaction, from [`TransactionalProducer::begin`](crate::TransactionalProducer::begin).
///
/// One record that fails, even at `send`, fails the whole transaction, whether or not anybody looks at that error.
/// Dropping it queues an abort.
#[derive(Debug)]
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction {
    guard: Guard,
    identity: Identity,
    protocol: Protocol,
    offsets: Mutex<GroupOffsets>,
}

/// Aborts the transaction when it is dropped, unless a decision has been posted or a token handed out.
#[derive(Debug)]
struct Guard {
    mailbox: Mailbox,
    inlet: Inlet,
    number: u64,
    armed: bool,
}

impl Guard {
    fn abort(&mut self) -> Answer<()> {
        self.armed = false;
        self.inlet.seal();
        self.mailbox.ask(|deadline, reply| Command::Abort { number: self.number, deadline, reply })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.armed {
            drop(self.abort());
        }
    }
}

impl Transaction {
    pub(super) fn new(mailbox: Mailbox, inlet: Inlet, number: u64, identity: Identity, protocol: Protocol) -> Self {
        Self { guard: Guard { mailbox, inlet, number, armed: true }, identity, protocol, offsets: Mutex::default() }
    }

    fencepost_client::sending_methods!();

    /// Makes a group's offsets part of the transaction. Later calls replace the offsets of the same partitions.
    ///
    /// They are sent once, when the transaction is committed or prepared, and that is where a failure shows.
    pub fn send_offsets(&self, group: &str, offsets: &Offsets) {
        if !offsets.is_empty() {
            lock(&self.offsets).entry(group.to_owned()).or_default().1.merge(offsets);
        }
    }

    /// As [`send_offsets`](Self::send_offsets), for a consumer that subscribes. The commit then fails, as `Abortable`,
    /// if the group has moved on without that member. Of several calls for one group, the first one's member counts.
    pub fn send_member_offsets(&self, member: &GroupMember, offsets: &Offsets) {
        if !offsets.is_empty() {
            let mut groups = lock(&self.offsets);
            let (reader, all) = groups.entry(member.group().to_owned()).or_default();
            reader.get_or_insert_with(|| member.clone());
            all.merge(offsets);
        }
    }

    /// A handle with which other tasks can send to this transaction, but not end it.
    pub fn writer(&self) -> TransactionWriter {
        TransactionWriter { inlet: self.guard.inlet.clone() }
    }

    /// The producer id.
    pub fn producer_id(&self) -> i64 {
        self.identity.id
    }

    /// The producer epoch.
    pub fn producer_epoch(&self) -> i16 {
        self.identity.epoch
    }

    /// The protocol that it runs under.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Waits for every record, and commits. `Ok` means committed and nothing else.
    ///
    /// The decision is taken by the call itself: the commit goes on if the future is dropped. It waits for as long as the
    /// transaction can live, unless the client was given a [`timeout`](fencepost_client::ClientBuilder::timeout).
    ///
    /// | The error's class | What happened |
    /// |---|---|
    /// | `Abortable` | A record failed or is lost, or the transaction timed out. It is aborted; begin another |
    /// | `Fatal`, of kind `Refused` | It is aborted, because an earlier one [holds a partition](crate::Resolution::held_partitions) |
    /// | `Fenced` | It is not committed, and the producer is finished |
    /// | `OutcomeUnknown` | It may be committed. [`resume`](crate::resume) it with [`Token::from_error`] |
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let timeout = self.guard.mailbox.commit_timeout;
        self.commit_within(timeout)
    }

    /// As [`commit`](Self::commit), with a deadline of the caller's own.
    ///
    /// If that passes before every record is stored, the transaction is aborted. If it passes later, the error is of
    /// class `OutcomeUnknown` and has the token.
    pub fn commit_within(mut self, timeout: Duration) -> impl Future<Output = Result<()>> + Send + 'static {
        self.guard.armed = false;
        let offsets = self.seal();
        decided(self.guard.mailbox.ask_within(timeout, |deadline, reply| Command::Commit { offsets, deadline, reply }))
    }

    /// Commits, and if that leaves the outcome in doubt, goes on as any holder of the token would.
    pub(crate) async fn commit_or_resume(self) -> Result<()> {
        let client = self.guard.mailbox.coordinator.client.clone();
        let Err(error) = self.commit().await else { return Ok(()) };
        let Some(token) = Token::from_error(&error).filter(|_| error.class() == ErrorClass::OutcomeUnknown) else {
            return Err(error);
        };
        match resume(&client, token).commit().await {
            // An error without an outcome has learned nothing, so the doubt stands.
            Err(again) if again.outcome().is_none() => Err(error),
            again => again.map(drop),
        }
    }

    /// Takes no more records, waits until all are stored, and only then makes the token.
    ///
    /// If a record failed, or the transaction has timed out or been fenced, there is no token, and the errors are as for [`commit`](Self::commit). Cancelling
    /// aborts it too, since nobody would have the token.
    pub async fn prepare(mut self) -> Result<Prepared> {
        let offsets = self.seal();
        let mailbox = &self.guard.mailbox;
        let preparing = |deadline, reply| Command::Prepare { offsets, deadline, reply };
        let token = mailbox.ask_within(mailbox.commit_timeout, preparing).await;
        self.guard.armed = false;
        Ok(Prepared { mailbox: self.guard.mailbox.clone(), token: token? })
    }

    /// Aborts. The abort goes on if the future is dropped, and one that fails is finished by the next `begin`.
    pub fn abort(mut self) -> impl Future<Output = Result<()>> + Send + 'static {
        self.guard.abort()
    }

    fn seal(&self) -> GroupOffsets {
        self.guard.inlet.seal();
        mem::take(&mut lock(&self.offsets))
    }

    #[inline]
    fn inlet(&self) -> &Inlet {
        &self.guard.inlet
    }
}

/// A driver that dies may have sent the decision first.
async fn decided(answer: Answer<()>) -> Result<()> {
    let lost = |error: &Error| error.kind() == ErrorKind::Closed && error.outcome().is_none();
    answer.await.map_err(|error| if lost(&error) { error.classed(ErrorClass::OutcomeUnknown) } else { error })
}

/// Sends to one transaction from any task, from [`Transaction::writer`].
///
/// A send that races with the transaction's end is part of it or fails. It never lands in the next one. The
/// commit does not wait for the writers, so wait for their tasks first:
///
/// ```no_run
/// # use fencepost_client::Record;
/// # async fn run(producer: fencepost_txn::TransactionalProducer) -> Result<(), Box<dyn std::error::Error>> {
/// let txn = producer.begin().await?;
/// let mut tasks = tokio::task::JoinSet::new();
/// for account in ["account-7", "account-8"] {
///     let writer = txn.writer();
///     tasks.spawn(async move { writer.enqueue("statements", Record::new("closed").key(account)).await });
/// }
/// while let Some(sent) = tasks.join_next().await {
///     sent??;
/// }
/// txn.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TransactionWriter {
    inlet: Inlet,
}

impl TransactionWriter {
    fencepost_client::sending_methods!();

    /// Why the transaction takes no more records, if so.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.inlet.check().err()
    }

    #[inline]
    fn inlet(&self) -> &Inlet {
        &self.inlet
    }
}

/// A transaction whose records are all stored, and which waits for the decision.
///
/// Dropping it does nothing: whoever holds the [`token`](Self::token) decides, before the broker's timeout aborts it.
#[derive(Debug)]
#[must_use = "a prepared transaction holds readers back until it is committed or aborted"]
pub struct Prepared {
    mailbox: Mailbox,
    token: Token,
}

impl Prepared {
    /// What another process needs in order to [`resume`](crate::resume) it.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Commits. `Ok` means committed, by this call or by another holder of the token, and nothing else.
    ///
    /// Otherwise the error's [`outcome`](Error::outcome) is `Aborted`, `Torn` or `Unknown`. The
    /// commit goes on if the future is dropped, and waits as long as [`Transaction::commit`] does.
    ///
    /// If a topic has lost some of the records meanwhile, the transaction is aborted, and the error is of kind `Lost`.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let timeout = self.mailbox.commit_timeout;
        self.commit_within(timeout)
    }

    /// As [`commit`](Self::commit), with a deadline of the caller's own.
    pub fn commit_within(self, timeout: Duration) -> impl Future<Output = Result<()>> + Send + 'static {
        self.end(Decision::Commit, timeout)
    }

    /// Aborts. `Ok` means aborted and nothing else. The abort goes on if the future is dropped.
    pub fn abort(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let timeout = self.mailbox.coordinator.client_timeout();
        self.end(Decision::Abort, timeout)
    }

    fn end(self, decision: Decision, timeout: Duration) -> impl Future<Output = Result<()>> + Send + 'static {
        let token = self.token;
        decided(self.mailbox.ask_within(timeout, |deadline, reply| Command::EndPrepared {
            token,
            decision,
            deadline,
            reply,
        }))
    }
}
