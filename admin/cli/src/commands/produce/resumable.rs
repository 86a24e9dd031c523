//! `fencepost produce --resumable`: the place in the file commits with the records.

use std::fs::File;
use std::path::Path;

use fencepost::{Client, ErrorKind, PositionStore, SourceWriter, Topic};
use serde_json::json;

use super::Produce;
use super::lines::{self, Lines};
use super::progress::{Position, Progress};
use crate::commands::lost_markers::{check_visible, held_back};
use crate::commands::lost_records::{committed_loss, is_committed_loss};
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::interrupts::Interrupts;
use crate::output::{self, text};
use crate::topic_identity::TopicIdentity;

/// The key of the position. It is part of the stored format.
const POSITION: &str = "file";
const LINES_PER_COMMIT: u64 = 10_000;

/// Only a regular file gives the same bytes when it is read again.
pub(super) fn open(path: Option<&Path>) -> Result<File> {
    match path.filter(|path| *path != Path::new("-") && (path.is_file() || !path.exists())) {
        Some(path) => lines::open_file(path),
        None => Err(Failure::new(Exit::BadInput, "--resumable needs a FILE that can be read again, not a pipe")),
    }
}

impl Produce {
    pub(super) async fn resumably(
        &self,
        context: &Context<'_>,
        (client, topic): (&Client, &Topic),
        id: &str,
        (file, limit): (File, usize),
    ) -> Result {
        let identity = TopicIdentity::of(client, topic);
        let mut writer = self.start(context, client, topic, id).await?;
        let stored = stored_position(&writer)?;
        check_topic(&stored, &identity, topic)?;
        let loaded = stored.progress;
        let mut lines = pass_over(file, limit, loaded).await?;

        let mut interrupts = Interrupts::catch()?;
        let result = interrupts.during(self.load(&mut writer, topic, &identity, &mut lines)).await.flatten();
        let records = writer.transaction_sizes().total;
        let committed = stored_position(&writer)?.progress.lines;
        let closed = interrupts.tidying_up(writer.close()).await;
        if interrupts.tidying_up(identity.is_gone()).await.unwrap_or(identity.is_replaced()) {
            let failure = deleted(topic);
            let document =
                json!({ "topic": topic.name(), "records": 0, "lines": 0, "skipped": 0, "error": failure.message });
            context.output.document_if_none(&document);
            return Err(failure);
        }

        let mut document =
            json!({ "topic": topic.name(), "records": records, "lines": committed, "skipped": loaded.lines });
        let state =
            format!("committed: at least {}; the same command goes on from there", text::count(committed, "line"));
        if let Ok(Err(error)) = &closed
            && let Some(failure) = committed_loss(context, error, &document)
        {
            if let Err(first) = &result {
                output::report(first);
            }
            return Err(advise_on_loss(failure));
        }
        if let Err(mut failure) = result {
            if failure.exit == Exit::NeedsPerson {
                document["error"] = failure.message.as_str().into();
                context.output.document_if_none(&document);
                return Err(advise_on_loss(failure));
            }
            if let Ok(Err(error)) = &closed
                && let Some(held) = held_back(context, error, &document)
            {
                output::report(&failure);
                return Err(held.hint(state));
            }
            if let Err(unclosed) = closed.and_then(|closed| Ok(closed?)) {
                output::warn(unclosed.message);
            }
            document["error"] = failure.message.as_str().into();
            context.output.document_if_none(&document);
            // Earlier parts may be committed, so it is not true that nothing changed.
            if failure.exit == Exit::Refused {
                failure.exit = Exit::Failed;
            }
            return Err(failure.hint(state));
        }
        check_visible(context, closed, None, &document).map_err(|failure| failure.hint(state))?;
        if lines.progress().is_mid_line {
            output::warn("the last line has no line feed; it is loaded as it is, and the file is refused if it grows");
        }
        let mut line = format!("committed {} to {:?}", text::count(records, "record"), topic.name());
        if loaded.lines > 0 {
            line += &format!(", after {} loaded earlier", text::count(loaded.lines, "line"));
        }
        context.output.result(line, &document);
        Ok(())
    }

    async fn start(&self, context: &Context<'_>, client: &Client, topic: &Topic, id: &str) -> Result<SourceWriter> {
        let builder = SourceWriter::builder(client, id, PositionStore::group(topic.name()));
        let mut builder = builder.delivery_timeout(context.timeout()).config(&context.config);
        if let Some(timeout) = self.transaction_timeout {
            builder = builder.transaction_timeout(timeout);
        }
        if let Some(codec) = self.compression {
            builder = builder.compression(codec);
        }
        builder.start().await.map_err(|error| match error.kind() {
            ErrorKind::InvalidToken => foreign(&error.to_string()),
            _ => held_back(context, &error, &json!({ "topic": topic.name(), "records": 0 }))
                .unwrap_or_else(|| error.into()),
        })
    }

    async fn load(
        &self,
        writer: &mut SourceWriter,
        topic: &Topic,
        identity: &TopicIdentity,
        lines: &mut Lines,
    ) -> Result {
        let (headers, every) = (self.shape.common_headers(), self.commit_every.unwrap_or(LINES_PER_COMMIT));
        loop {
            let first = lines.progress().lines + 1;
            let mut ended = false;
            for _ in 0..every {
                let Some((number, line)) = lines.next().await? else {
                    ended = true;
                    break;
                };
                let sent =
                    self.shape.send_line(number, line, &headers, async |record| writer.send(topic, record).await);
                sent.await?.transpose().map_err(|error| blame(first, number, error))?;
            }
            if identity.is_gone().await {
                return Err(deleted(topic));
            }
            // With nothing new this still starts the position's retention anew.
            let position = Position { progress: lines.progress(), topic_id: identity.id().map(|id| id.to_string()) };
            writer.set_position(POSITION, position.to_string());
            writer.commit().await.map_err(|error| blame(first, lines.progress().lines, error))?;
            if ended {
                return Ok(());
            }
        }
    }
}

fn stored_position(writer: &SourceWriter) -> Result<Position> {
    match writer.positions().collect::<Vec<_>>()[..] {
        [] => Some(Position::default()),
        [(POSITION, position)] => Position::parse(position),
        _ => None,
    }
    .ok_or_else(|| foreign("its position is not one that this release can read"))
}

/// Kafka deletes a group's offsets with their topic, but a commit that was under way can store one for the next topic of
/// that name. Going on from there would leave out the lines that were deleted.
fn check_topic(stored: &Position, identity: &TopicIdentity, topic: &Topic) -> Result {
    let (Some(loaded_into), Some(present)) = (&stored.topic_id, identity.id()) else { return Ok(()) };
    if *loaded_into == present.to_string() {
        return Ok(());
    }
    let lines = text::count(stored.progress.lines, "line");
    let message = format!("this id loaded {lines} into an earlier topic {:?}, which was deleted", topic.name());
    Err(Failure::new(Exit::Refused, message).hint(
        "the present topic may hold the last of them; empty it, and load the file with another --transactional-id",
    ))
}

fn deleted(topic: &Topic) -> Failure {
    let message = format!("topic {:?} was deleted during the load, with the lines that it had", topic.name());
    Failure::new(Exit::Failed, message)
        .hint("run the same command again to load the file into a new topic of that name")
}

fn advise_on_loss(failure: Failure) -> Failure {
    failure
        .hint("this id still counts the lost lines as loaded, so the same command would leave them out")
        .hint("to load everything, start with an empty topic and another --transactional-id")
}

fn foreign(why: &str) -> Failure {
    Failure::new(Exit::Refused, format!("the group that has this id's name belongs to something else: {why}"))
        .hint("choose another --transactional-id")
}

/// The lines after those that are loaded, if the file still begins with these.
async fn pass_over(mut file: File, limit: usize, loaded: Progress) -> Result<Lines> {
    let changed = |how: &str| {
        Failure::new(
            Exit::Refused,
            format!("the file has changed since this id loaded {}: {how}", text::count(loaded.lines, "line")),
        )
        .hint("restore that part, or give another --transactional-id to load all of the file anew")
    };
    let reading = tokio::task::spawn_blocking(move || loaded.is_start_of(&mut file).map(|same| same.then_some(file)));
    let file = reading.await.map_err(std::io::Error::other).flatten();
    let file = file.map_err(|error| Failure::new(Exit::BadInput, format!("cannot read the file: {error}")))?;
    let mut lines = Lines::after(file.ok_or_else(|| changed("it no longer begins with them"))?, limit, loaded);
    if !lines.end_the_line().await? {
        return Err(changed("the last of them had no line feed, and has grown"));
    }
    Ok(lines)
}

/// Any record of a transaction can fail it, at any later line.
///
/// Only a loss of committed lines needs a person. The next run writes an aborted part again.
fn blame(first: u64, last: u64, error: fencepost::Error) -> Failure {
    let too_large = std::iter::successors(Some(&error), |error| error.last_cause())
        .any(|error| error.kind() == ErrorKind::TooLarge);
    if is_committed_loss(&error) {
        return Failure::new(Exit::NeedsPerson, error.to_string());
    }
    let mut failure = Failure::from(error);
    if too_large {
        failure.exit = Exit::BadInput;
    } else if failure.exit == Exit::NeedsPerson {
        failure.exit = Exit::Failed;
    }
    if first <= last {
        failure.message = format!("lines {first} to {last}: {}", failure.message);
    }
    failure
}
