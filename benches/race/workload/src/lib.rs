//! What a peer is asked to do, the records it does it with, and how it reports.
//!
//! A peer is a program that takes a [`Job`] as `name=value` arguments and talks to the runner in lines:
//!
//! 1. It connects, does the job with `warm_up` records, prints `ready`, and waits for a line.
//! 2. It does the job with `records` records and prints `done RECORDS TOUCHED`, as a [`Tally`] defines them.
//! 3. It prints the microseconds that each transaction or paced record took, on one line, and waits for the end of its input.
//!
//! The runner reads the peer's CPU clock on either side of the second step, so no peer measures itself.

#![forbid(unsafe_code)]

mod corpus;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, Instant};

pub use corpus::Corpus;

/// Any failure ends the run, so its text is all that matters.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The largest batch, for every peer.
pub const BATCH_BYTES: usize = 1_000_000;

/// One run of one workload.
#[derive(Clone, Debug)]
pub struct Job {
    /// Whether to read the topic, and not to write it.
    pub consume: bool,
    /// A topic to copy exactly once, as a member of a group, in place of writing the corpus.
    pub input: Option<String>,
    pub bootstrap: String,
    /// The file of the certificate to trust, if the broker speaks TLS.
    pub ca: Option<String>,
    /// Also the transactional id.
    pub topic: String,
    pub partitions: i32,
    pub warm_up: usize,
    pub records: usize,
    pub per_transaction: usize,
    pub codec: String,
    pub linger: Duration,
    /// How many tasks or threads share the records of each transaction.
    pub tasks: usize,
    /// Whether the broker's answer is looked at for every record.
    pub awaited: bool,
    /// If not zero, records are sent at this pace, and each one's wait for its acknowledgement is noted.
    pub per_millisecond: usize,
    /// How many producers share the transactions.
    pub producers: usize,
    pub corpus: Corpus,
}

impl Job {
    /// Reads the job from the program's arguments.
    pub fn from_arguments() -> Result<Self> {
        let pairs = std::env::args().filter_map(|pair| pair.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned())));
        let pairs = Pairs(pairs.collect());
        let corpus = std::fs::read(pairs.get::<String>("corpus")?)?;
        Ok(Self {
            consume: pairs.get("consume")?,
            input: Some(pairs.get::<String>("input")?).filter(|input| !input.is_empty()),
            bootstrap: pairs.get("bootstrap")?,
            ca: Some(pairs.get::<String>("ca")?).filter(|ca| !ca.is_empty()),
            topic: pairs.get("topic")?,
            partitions: pairs.get("partitions")?,
            warm_up: pairs.get("warm_up")?,
            records: pairs.get("records")?,
            per_transaction: pairs.get("per_transaction")?,
            codec: pairs.get("codec")?,
            linger: Duration::from_millis(pairs.get("linger_ms")?),
            tasks: pairs.get("tasks")?,
            awaited: pairs.get("awaited")?,
            per_millisecond: pairs.get("per_millisecond")?,
            producers: pairs.get("producers")?,
            corpus: Corpus::new(corpus, pairs.get("key_bytes")?, pairs.get("value_bytes")?),
        })
    }

    /// The records of each transaction, as places in the corpus.
    pub fn transactions(&self, records: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.per_transaction;
        (0..records).step_by(size).map(move |first| first..records.min(first + size))
    }

    /// The records of one transaction that fall to each task.
    pub fn shares(&self, transaction: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (first, records, tasks) = (transaction.start, transaction.len(), self.tasks);
        (0..tasks).map(move |task| first + records * task / tasks..first + records * (task + 1) / tasks)
    }

    /// The records of a paced transaction that starts now, in the groups of each millisecond, with when each is due.
    pub fn ticks(&self, transaction: Range<usize>) -> impl Iterator<Item = (Instant, Range<usize>)> + use<> {
        let (start, size) = (Instant::now(), self.per_millisecond);
        let firsts = transaction.step_by(size).zip(0..);
        firsts.map(move |(first, tick)| (start + Duration::from_millis(tick), first..first + size))
    }

    /// Holds the conversation with the runner. `work` is called twice, with the number of records to write or read.
    pub fn run(&self, mut work: impl FnMut(usize, &mut Tally) -> Result<()>) -> Result<()> {
        work(self.warm_up, &mut Tally::default())?;
        println!("ready");
        io::stdin().read_line(&mut String::new())?;

        let mut tally = Tally::default();
        work(self.records, &mut tally)?;
        println!("done {} {}", tally.records, tally.touched);

        let latencies: Vec<_> = tally.latencies.iter().map(|latency| latency.as_micros().to_string()).collect();
        println!("{}", latencies.join(" "));
        io::copy(&mut io::stdin(), &mut io::sink())?;
        Ok(())
    }
}

struct Pairs(HashMap<String, String>);

impl Pairs {
    fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.0.get(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| format!("the argument {name}=... is missing or unreadable; the race supplies it").into())
    }
}

/// What a peer says that it did.
#[derive(Debug, Default)]
pub struct Tally {
    /// The records committed or read.
    pub records: usize,
    /// The sum, over the values read, of the length, the last byte and the number in bytes 8 to 11, which differ by record.
    pub touched: u64,
    latencies: Vec<Duration>,
}

impl Tally {
    /// Counts a value that was read.
    #[inline]
    pub fn touch(&mut self, value: &[u8]) {
        self.records += 1;
        if let [_, _, _, _, _, _, _, _, a, b, c, d, .., last] = *value {
            self.touched += value.len() as u64 + u64::from(u32::from_be_bytes([a, b, c, d])) + u64::from(last);
        }
    }

    /// Counts a transaction that has just been committed.
    pub fn committed(&mut self, records: usize, begun: Instant) {
        self.took(records, begun.elapsed());
    }

    /// Counts records that took this long.
    pub fn took(&mut self, records: usize, latency: Duration) {
        self.records += records;
        self.latencies.push(latency);
    }
}
