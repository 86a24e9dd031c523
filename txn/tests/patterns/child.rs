//! A process to kill: this test binary again, carrying out one order for each line of its input.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use fencepost_client::{Client, Record, Result};
use fencepost_harness::{Stub, patiently};
use fencepost_txn::{CheckpointSink, PositionStore, SequencedShard, SinkState, SourceWriter, salvage};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::stage::{NO_TIMEOUT, connect};

const BROKERS: &str = "FENCEPOST_TEST_CHILD_OF";
const ENTRY: &str = "child::a_child_obeys_until_it_is_killed";
/// Sets an answer apart from what the test runner prints.
const ANSWER: &str = "answer: ";

pub(crate) struct Child {
    process: tokio::process::Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn spawn(bootstrap: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([ENTRY, "--exact", "--nocapture"]).env(BROKERS, bootstrap);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (orders, answers) = (process.stdin.take().unwrap(), process.stdout.take().unwrap());
        Self { process, orders, answers: BufReader::new(answers).lines() }
    }

    pub(crate) async fn tell(&mut self, order: impl AsRef<str>) {
        self.orders.write_all(format!("{}\n", order.as_ref()).as_bytes()).await.unwrap();
    }

    /// The answer to the oldest order that has had none. An error comes with its class in front.
    pub(crate) async fn answer(&mut self) -> Result<String, String> {
        loop {
            let line = patiently("a child's answer", self.answers.next_line()).await.unwrap().expect("the child lives");
            if let Some((_, answer)) = line.split_once(ANSWER) {
                return answer.strip_prefix("ok ").map(str::to_owned).ok_or(answer.to_owned());
            }
        }
    }

    pub(crate) async fn try_ask(&mut self, order: impl AsRef<str>) -> Result<String, String> {
        self.tell(order).await;
        self.answer().await
    }

    pub(crate) async fn ask(&mut self, order: impl AsRef<str>) -> String {
        self.try_ask(&order).await.unwrap_or_else(|error| panic!("{}: {error}", order.as_ref()))
    }

    pub(crate) async fn kill(mut self) {
        self.process.start_kill().unwrap();
        assert_eq!(self.process.wait().await.unwrap().signal(), Some(9), "it had ended by itself");
    }
}

/// In a child, this test is the program.
#[tokio::test]
async fn a_child_obeys_until_it_is_killed() {
    if let Ok(bootstrap) = std::env::var(BROKERS) {
        return serve(connect(bootstrap).await).await;
    }
    let stub = Stub::start().await;
    let mut child = Child::spawn(&stub.bootstrap());
    assert_eq!(child.ask("sink orders 1 0 1000").await, "0 committed, 0 salvaged");
    assert!(child.try_ask("commit 1").await.unwrap_err().starts_with("Fatal: checkpoint 1 has had no snapshot"));
    child.kill().await;
}

#[derive(Default)]
struct Holdings {
    sink: Option<CheckpointSink>,
    shard: Option<SequencedShard>,
}

async fn serve(client: Client) {
    let mut holdings = Holdings::default();
    while let Some(order) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await.unwrap() {
        match holdings.obey(&client, &order.unwrap().split_whitespace().collect::<Vec<_>>()).await {
            Ok(answer) => println!("{ANSWER}ok {answer}"),
            Err(error) => println!("{ANSWER}{:?}: {error}", error.class()),
        }
    }
}

impl Holdings {
    async fn obey(&mut self, client: &Client, order: &[&str]) -> Result<String> {
        let number = |text: &str| text.parse::<u64>().unwrap();
        match (order, &mut self.sink, &mut self.shard) {
            (["salvage", token], ..) => return Ok(salvage(client, &token.parse()?).await?.to_string()),
            (["sink", prefix, run, worker, timeout_ms, states @ ..], ..) => {
                let states = states.iter().map(|state| state.parse()).collect::<Result<Vec<SinkState>>>()?;
                let builder = CheckpointSink::builder(client, *prefix, number(run), number(worker) as u32);
                let builder = builder.transaction_timeout(Duration::from_millis(number(timeout_ms)));
                let (sink, recovered) = builder.recover(&states).await?;
                self.sink = Some(sink);
                return Ok(format!(
                    "{} committed, {} salvaged",
                    recovered.committed().len(),
                    recovered.salvaged().len()
                ));
            }
            (["send", topic, values @ ..], Some(sink), _) => {
                for value in values {
                    sink.send(*topic, Record::new(value).key(value)).await?;
                }
            }
            (["flush"], Some(sink), _) => sink.writer().await?.flush().await?,
            (["snapshot", checkpoint], Some(sink), _) => {
                return Ok(sink.snapshot(number(checkpoint)).await?.to_string());
            }
            (["commit", checkpoint], Some(sink), _) => sink.commit(number(checkpoint)).await?,
            (["fence"], Some(sink), _) => return Ok(sink.fence_earlier_runs().await?.join(" ")),
            (["load", name, kind, store, topic, end], ..) => {
                let store = if *kind == "topic" { PositionStore::topic(*store) } else { PositionStore::group(*store) };
                let writer =
                    SourceWriter::builder(client, *name, store).transaction_timeout(NO_TIMEOUT).start().await?;
                load(writer, topic, number(end)).await?;
            }
            (["shard", name, positions, task, count], ..) => {
                let builder = SourceWriter::builder(client, *name, PositionStore::topic(*positions));
                let builder = builder.task(number(task) as u32, number(count) as u32).transaction_timeout(NO_TIMEOUT);
                return Ok(self.shard.insert(SequencedShard::new(builder.start().await?)?).committed().to_string());
            }
            (["offer", topic, base, numbers @ ..], _, Some(shard)) => {
                for offered in numbers {
                    let value = (number(base) + number(offered)).to_string();
                    shard.offer(number(offered), *topic, Record::new(&value)).await?;
                }
            }
            (["commit"], _, Some(shard)) => drop(shard.commit().await?),
            _ => panic!("cannot carry out {order:?}"),
        }
        Ok(String::new())
    }
}

/// Loads the numbers below `end`, ten to a transaction.
async fn load(mut writer: SourceWriter, topic: &str, end: u64) -> Result<()> {
    let start = writer.position("next").map_or(0, |bytes| u64::from_be_bytes(bytes.try_into().unwrap()));
    for number in start..end {
        writer.send(topic, Record::new(&number.to_string())).await?;
        writer.set_position("next", (number + 1).to_be_bytes());
        if number % 10 == 9 {
            writer.end_batch().await?;
        }
    }
    writer.commit().await?;
    writer.close().await
}
