//! `fencepost demo`: one process prepares a transaction and is killed, and another commits it.

use std::io::{self, Read};
use std::process::{self, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::Args;
use fencepost::{Admin, Client, Consumer, Isolation, NewTopic, Record, Token, TransactionalProducer, resume};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, STRONG, text};

pub(super) const EXAMPLES: &str = "Example:\n  fencepost demo -b localhost:9092";

const PAYMENTS: [&str; 3] = ["debit alice 120", "credit bob 100", "credit fees 20"];

/// The child's arguments.
#[derive(Debug, Args)]
pub(crate) struct Writer {
    /// Both the topic and the transactional id
    name: String,
}

pub(super) async fn run(context: &Context<'_>) -> Result {
    let client = context.connect().await?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let name = format!("fencepost-demo-{}-{}", now.as_millis(), process::id());
    let admin = Admin::new(&client);
    admin.create_topic(NewTopic::new(&name).partitions(1).config("retention.ms", "3600000")).await?;
    let shown = show(context, &client, &name).await;
    match admin.delete_topics([&name]).await.all() {
        Ok(_) => context.output.prose("\nDeleted the topic."),
        Err(error) => output::warn(error),
    }
    shown
}

async fn show(context: &Context<'_>, client: &Client, name: &str) -> Result {
    let say = |line: String| context.output.prose(line);
    let step = |number: u8, line: String| say(format!("{STRONG}{number}. {line}{STRONG:#}"));
    step(1, format!("Created the topic {name}."));

    let (mut writer, token) = start_writer(context, name).await?;
    let pid = writer.id().unwrap_or_default();
    step(2, format!("Process {pid} wrote {} records in a transaction, and prepared it.", token.record_count()));
    say(format!("   Its token: {token}"));
    let prepared = look(context, client, name, &[]).await?;

    writer.kill().await.map_err(|error| lost("kill", &error))?;
    let status = resume(client, &token).status().await?;
    step(3, format!("Killed process {pid}. The transaction is {}.", status.outcome()));
    let killed = look(context, client, name, &[]).await?;

    let transaction = resume(client, &token);
    transaction.commit().await?;
    transaction.wait_for_markers().await?;
    step(4, format!("Process {} committed it, with nothing but the token.", process::id()));
    let committed = look(context, client, name, &PAYMENTS).await?;

    let outcome = transaction.commit().await?.outcome();
    step(5, format!("Committed it again, as a recovery that crashed would. It is still {outcome}."));
    let repeated = look(context, client, name, &PAYMENTS).await?;

    context.output.document_if_none(&json!({
        "topic": name,
        "transactional_id": name,
        "token": token.to_string(),
        "outcome": outcome.to_string(),
        "visible": { "prepared": prepared, "killed": killed, "committed": committed, "repeated": repeated },
    }));
    Ok(())
}

async fn start_writer(context: &Context<'_>, name: &str) -> Result<(Child, Token)> {
    let mut command = Command::new(std::env::current_exe().map_err(|error| lost("start", &error))?);
    command.args(context.flags()).args(["demo-writer", name]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut writer = command.spawn().map_err(|error| lost("start", &error))?;
    let mut line = String::new();
    if let Some(stdout) = writer.stdout.take() {
        BufReader::new(stdout).read_line(&mut line).await.map_err(|error| lost("hear", &error))?;
    }
    let token = line.parse().map_err(|_| Failure::new(Exit::Failed, "the demo's writer ended without a token"))?;
    Ok((writer, token))
}

/// Shows what a reader of committed records sees, and fails if that is not what the demo claims.
async fn look(context: &Context<'_>, client: &Client, topic: &str, expected: &[&str]) -> Result<Vec<String>> {
    let stored = read(client, topic, Isolation::ReadUncommitted).await?.len() as u64;
    let visible = read(client, topic, Isolation::ReadCommitted).await?;
    let seen = if visible.is_empty() { "nothing".to_owned() } else { format!("{visible:?}") };
    context.output.prose(format_args!("   The log holds {}. A reader sees {seen}.", text::count(stored, "record")));
    if visible != expected {
        return Err(Failure::new(Exit::Failed, format!("a reader sees {visible:?}, and should see {expected:?}")));
    }
    Ok(visible)
}

async fn read(client: &Client, topic: &str, isolation: Isolation) -> Result<Vec<String>> {
    let builder = Consumer::builder(client).isolation(isolation).until_end(true);
    let (mut consumer, mut values) = (builder.assign([topic]).await?, Vec::new());
    while let Some(batch) = consumer.recv().await? {
        values.extend(batch.records().map(|record| String::from_utf8_lossy(record.value().unwrap_or_default()).into()));
    }
    Ok(values)
}

fn lost(verb: &str, error: &io::Error) -> Failure {
    Failure::new(Exit::Failed, format!("cannot {verb} the demo's writer: {error}"))
}

impl Writer {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let client = context.connect().await?;
        let builder = TransactionalProducer::builder(&client, &self.name).transaction_timeout(Duration::from_secs(60));
        let producer = builder.init().await?;
        let transaction = producer.begin().await?;
        for payment in PAYMENTS {
            transaction.enqueue(&self.name, Record::new(payment)).await?;
        }
        let prepared = transaction.prepare().await?;
        context.output.prose(prepared.token());
        // It waits to be killed. Its input ends only if the parent dies first, and then nobody will commit.
        let _ = io::stdin().read(&mut [0]);
        Ok(prepared.abort().await?)
    }
}
