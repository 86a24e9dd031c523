//! `fencepost produce --transactional-id`: all of the input, or none of it.

use std::time::Duration;

use fencepost::protocol::ErrorCode;
use fencepost::{Client, ErrorClass, Outcome, Prepared, Token, Topic, TransactionalProducer};
use serde_json::json;

use super::Produce;
use super::feed::Tally;
use super::lines::Lines;
use crate::commands::lost_markers::{check_visible, held_back};
use crate::commands::lost_records::committed_loss;
use crate::commands::resolution;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::interrupts::Interrupts;
use crate::output::{self, text};
use crate::token;

/// A person or another program commits a prepared transaction, so it gets the most that a default broker allows.
const PREPARED_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Ctrl-C also ends the program that feeds the pipe, and that end of input may be seen just before the signal.
const SIGNAL_LAG: Duration = Duration::from_millis(10);

impl Produce {
    pub(super) async fn in_transaction(
        &self,
        context: &Context<'_>,
        client: &Client,
        topic: &Topic,
        id: &str,
        mut lines: Lines,
    ) -> Result {
        // Taking the id aborts its prepared transaction, which a file of the wrong kind must not cost.
        if let Some(file) = self.file.as_deref().filter(|file| file.is_file()) {
            Lines::open(Some(file), lines.limit())?.next().await?;
        }
        let producer = self.init(context, client, id).await?;
        if let Err(error) = producer.recover_markers(topic).await {
            let held = held_back(context, &error, &json!({ "topic": topic.name(), "records": 0 }));
            return Err(held.unwrap_or_else(|| before_commit(error.into())).hint("none of this input is written"));
        }
        let transaction = producer.begin().await?;
        let (mut interrupts, mut tally) = (Interrupts::catch()?, Tally::default());
        let writing = async {
            self.shape.feed(&mut lines, &mut tally, async |record| transaction.send(topic, record).await).await?;
            let (flushed, ..) = tokio::join!(transaction.flush(), tally.settle(), tokio::time::sleep(SIGNAL_LAG));
            tally.check().and(flushed.map_err(Failure::from))
        };
        let written = interrupts.during(writing).await.flatten();
        if let Err(failure) = written {
            return Err(abandon(context, id, transaction.abort(), failure, &mut interrupts).await);
        }
        // A commit is prepared too, so that its token is at hand when a signal cuts it short.
        let prepared = match interrupts.during(transaction.prepare()).await {
            Ok(prepared) => prepared.map_err(|error| not_committed(context, id, error))?,
            Err(interrupted) => {
                // Cancelling has queued the abort, and closing waits for it.
                return Err(abandon(context, id, producer.close(), interrupted, &mut interrupts).await);
            }
        };
        if self.prepare {
            return hand_over(context, prepared, &mut interrupts).await;
        }

        let token = prepared.token().clone();
        let committed = interrupts.during(prepared.commit()).await.map_err(|_| cut_short(context, &token))?;
        committed.map_err(|error| not_committed(context, id, error))?;
        context.output.prose(format_args!("committed {} to {:?}", text::count(tally.stored, "record"), topic.name()));
        let document = json!({ "topic": topic.name(), "records": tally.stored, "outcome": "committed" });
        let waited = interrupts.during(producer.wait_for_markers()).await;
        if let Ok(Err(error)) = &waited {
            let torn = json!({ "topic": topic.name(), "records": tally.stored, "outcome": Outcome::Torn.to_string() });
            if let Some(failure) = committed_loss(context, error, &torn) {
                return Err(
                    failure.hint("readers see what is left of the input; read the topic before writing it again")
                );
            }
        }
        check_visible(context, waited, Some(&token), &document)
            .map_err(|failure| failure.hint("the input is committed; do not write it again"))?;
        context.output.document_if_none(&document);
        Ok(())
    }

    async fn init(&self, context: &Context<'_>, client: &Client, id: &str) -> Result<TransactionalProducer> {
        let mut builder = TransactionalProducer::builder(client, id).delivery_timeout(context.timeout());
        if self.prepare {
            builder = builder.transaction_timeout(PREPARED_TIMEOUT);
        }
        builder = builder.config(&context.config);
        if let Some(timeout) = self.transaction_timeout {
            builder = builder.transaction_timeout(timeout);
        }
        if let Some(codec) = self.compression {
            builder = builder.compression(codec);
        }
        builder.init().await.map_err(|error| match error.code() {
            Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {
                Failure::from(error).hint("give a lower --transaction-timeout")
            }
            _ => before_commit(error.into()),
        })
    }
}

/// No commit was sent, so whatever else is in doubt, the outcome is not.
fn before_commit(failure: Failure) -> Failure {
    Failure { exit: if failure.exit == Exit::BadInput { Exit::BadInput } else { Exit::Failed }, ..failure }
}

async fn abandon(
    context: &Context<'_>,
    id: &str,
    abort: impl Future<Output = fencepost::Result<()>>,
    failure: Failure,
    interrupts: &mut Interrupts,
) -> Failure {
    let failure = before_commit(failure);
    let aborted = "the transaction is aborted: readers of committed records see none of the input";
    let stuck = match interrupts.tidying_up(abort).await {
        Ok(Ok(())) => return failure.hint(aborted),
        Ok(Err(error)) => error,
        Err(interrupted) => return left_open(context, id, failure, &interrupted.message),
    };
    let (exit, outcome, state) = match stuck.outcome() {
        Some(Outcome::Aborted) => return failure.hint(aborted),
        Some(Outcome::Committed | Outcome::Torn) => (Exit::NeedsPerson, Outcome::Torn, "has committed"),
        Some(_) => (Exit::Unknown, Outcome::Unknown, "may have committed"),
        // The id has another owner, whose transaction a fence would abort.
        None if stuck.class() == ErrorClass::Fenced => return failure.hint(stuck.to_string()),
        None => return left_open(context, id, failure, &stuck.to_string()),
    };
    let document = json!({ "transactional_id": id, "outcome": outcome.to_string(), "error": failure.message });
    context.output.document_if_none(&document);
    Failure { exit, ..failure }
        .hint(format!("somebody else {state} the first lines; read the topic before writing them again"))
}

fn left_open(context: &Context<'_>, id: &str, failure: Failure, why: &str) -> Failure {
    failure
        .hint(format!("none of the input is committed, but the abort did not go through: {why}"))
        .hint(format!("if readers are held back, this frees them: {}", context.command("fence", id)))
}

async fn hand_over(context: &Context<'_>, prepared: Prepared, interrupts: &mut Interrupts) -> Result {
    let token = prepared.token().clone();
    context.output.must_arrive();
    context.output.result(&token, &json!({ "token": token.to_string() }));
    if context.output.is_broken() {
        let failure = Failure::new(Exit::Failed, "cannot write the token to standard output");
        return Err(match interrupts.during(prepared.abort()).await.and_then(|aborted| Ok(aborted?)) {
            Ok(()) => failure.hint("nobody could commit the transaction without it, so it is aborted"),
            Err(open) => failure.hint(open.message).hint(context.command("abort", &token.to_string())),
        });
    }
    output::note(format_args!("prepared {}", token::summary(&token)));
    if !token.is_empty() {
        output::note(format_args!("the broker aborts it after {}; to commit it:", text::moment(token.expires_at())));
        output::note(format_args!("  {}", context.command("commit", &token.to_string())));
    }
    Ok(())
}

fn not_committed(context: &Context<'_>, id: &str, error: fencepost::Error) -> Failure {
    let token = Token::from_error(&error).map(Token::to_string);
    if let Some(mut document) = resolution::document_of_error(id, &error) {
        document["token"] = token.clone().into();
        context.output.document_if_none(&document);
    }
    match (Failure::from(error), token) {
        (failure, Some(token)) if failure.exit == Exit::Unknown => failure.hint(how_to_settle(context, &token)),
        (failure, _) => failure,
    }
}

fn cut_short(context: &Context<'_>, token: &Token) -> Failure {
    let message = "interrupted during the commit, which may have succeeded";
    context.output.document_if_none(&json!({
        "transactional_id": token.transactional_id(),
        "outcome": Outcome::Unknown.to_string(),
        "token": token.to_string(),
        "error": message,
    }));
    Failure::new(Exit::Unknown, message).hint(how_to_settle(context, &token.to_string()))
}

fn how_to_settle(context: &Context<'_>, token: &str) -> String {
    format!("do not write the input again; this settles it: {}", context.command("commit", token))
}
