//! From lines to records, and what became of each.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use clap::{Args, ValueEnum, value_parser};
use fencepost::{Delivered, Delivery, Error, ErrorClass, ErrorKind, Header, Record};

use super::lines::Lines;
use crate::arguments;
use crate::failure::{Exit, Failure, Result};
use crate::record_json::Parsed;

/// How many lines may await the broker's answer.
const MAX_PENDING: usize = 1 << 18;

/// How a line becomes a record.
#[derive(Debug, Args)]
pub(super) struct Shape {
    /// What a line holds: a value, or a record as `consume --json` prints it
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Split each line into key and value at the first S; \t is a tab
    #[arg(long, value_name = "S", value_parser = separator)]
    key_separator: Option<String>,
    /// Write every record to this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    pub(super) partition: Option<i32>,
    /// Add a header to every record; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::pair)]
    header: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The fate of the lines that were sent.
#[derive(Default)]
pub(super) struct Tally {
    pending: VecDeque<(u64, Delivery)>,
    pub(super) stored: u64,
    /// Not stored for certain, nor certainly not.
    pub(super) in_doubt: u64,
    /// The line to blame.
    failed: Option<(u64, Error)>,
}

impl Shape {
    pub(super) fn check(&self) -> Result {
        if self.format == Format::Json && self.key_separator.is_some() {
            return Err(Failure::new(
                Exit::BadInput,
                "--key-separator does not go with --format json, whose lines have a key",
            ));
        }
        Ok(())
    }

    /// The longest line that could hold a record of this size. JSON spends up to six bytes on one.
    pub(super) fn line_limit(&self, record_bytes: usize) -> usize {
        let growth = if self.format == Format::Json { 6 } else { 1 };
        record_bytes.min(512 << 20).saturating_mul(growth) + 4096
    }

    /// Sends every line, up to the first that fails. A failure that the broker reports is left in the tally.
    pub(super) async fn feed(
        &self,
        lines: &mut Lines,
        tally: &mut Tally,
        send: impl AsyncFn(Record<'_>) -> fencepost::Result<Delivery>,
    ) -> Result {
        let common = self.common_headers();
        while tally.keep_up().await
            && let Some((number, line)) = lines.next().await?
        {
            let Some(sent) = self.send_line(number, line, &common, &send).await? else { continue };
            match sent {
                Ok(delivery) => tally.pending.push_back((number, delivery)),
                Err(error) if is_bystander(&error) => {
                    tally.settle().await;
                    return tally.check().and(Err(blame(number, error)));
                }
                Err(error) => return Err(blame(number, error)),
            }
        }
        Ok(())
    }

    pub(super) fn common_headers(&self) -> Vec<Header<'_>> {
        self.header.iter().map(|(key, value)| Header::new(key, value.as_bytes())).collect()
    }

    /// What `send` makes of the line's record, if the line has one.
    pub(super) async fn send_line<T>(
        &self,
        number: u64,
        line: &[u8],
        common: &[Header<'_>],
        send: impl AsyncFnOnce(Record<'_>) -> T,
    ) -> Result<Option<T>> {
        let bad = |problem: String| Failure::new(Exit::BadInput, problem).at_line(number);
        let sent = match self.format {
            Format::Text => match self.split(line).map_err(bad)? {
                Some(record) => send(self.placed(record.headers(common), None)).await,
                None => return Ok(None),
            },
            Format::Json if line.trim_ascii().is_empty() => return Ok(None),
            Format::Json => {
                let expected = r#"each line is one object, such as {"key": "k", "value": "v"}"#;
                let parsed = Parsed::from_line(line).map_err(|problem| bad(problem).hint(expected))?;
                let own = parsed
                    .headers
                    .iter()
                    .flatten()
                    .map(|header| Some(Header::from_parts(header.key.0.as_deref()?, header.value.0.as_deref())));
                let headers: Option<Vec<_>> = own.chain(common.iter().copied().map(Some)).collect();
                let headers = headers.ok_or_else(|| bad("a header's key is null".to_owned()))?;
                let record = Record::from_parts(parsed.key.0.as_deref(), parsed.value.0.as_deref());
                let record = parsed.timestamp.map_or(record, |timestamp| record.timestamp(timestamp));
                send(self.placed(record.headers(&headers), parsed.partition)).await
            }
        };
        Ok(Some(sent))
    }

    /// A blank line is an empty value, but where lines have keys it is no record at all.
    fn split<'a>(&self, line: &'a [u8]) -> Result<Option<Record<'a>>, String> {
        let Some(separator) = &self.key_separator else { return Ok(Some(Record::new(line))) };
        match line.windows(separator.len()).position(|window| window == separator.as_bytes()) {
            Some(at) => Ok(Some(Record::new(&line[at + separator.len()..]).key(&line[..at]))),
            None if line.trim_ascii().is_empty() => Ok(None),
            None => Err(format!("it has no key separator {separator:?}")),
        }
    }

    fn placed<'a>(&self, record: Record<'a>, own: Option<i32>) -> Record<'a> {
        self.partition.or(own).map_or(record, |partition| record.partition(partition))
    }
}

impl Tally {
    /// Waits for the answer to every line that was sent.
    pub(super) async fn settle(&mut self) {
        while !self.pending.is_empty() {
            self.wait_for_oldest().await;
        }
    }

    pub(super) fn unanswered(&self) -> u64 {
        self.pending.len() as u64
    }

    /// The first line that was sent and not stored, if any is known.
    pub(super) fn check(&self) -> Result {
        self.failed.clone().map_or(Ok(()), |(line, error)| Err(blame(line, error)))
    }

    /// Takes the answers that are there, and tells whether all were good.
    async fn keep_up(&mut self) -> bool {
        while let Some((_, delivery)) = self.pending.front_mut()
            && let Poll::Ready(answer) = Pin::new(delivery).poll(&mut Context::from_waker(Waker::noop()))
        {
            self.take_oldest(answer);
        }
        if self.pending.len() >= MAX_PENDING {
            self.wait_for_oldest().await;
        }
        self.failed.is_none()
    }

    async fn wait_for_oldest(&mut self) {
        if let Some((_, delivery)) = self.pending.front_mut() {
            let answer = delivery.await;
            self.take_oldest(answer);
        }
    }

    fn take_oldest(&mut self, answer: fencepost::Result<Delivered>) {
        let Some((line, _)) = self.pending.pop_front() else { return };
        let Err(error) = answer else { return self.stored += 1 };
        self.in_doubt += u64::from(error.class() == ErrorClass::OutcomeUnknown);
        if self.failed.as_ref().is_none_or(|(_, blamed)| is_bystander(blamed) && !is_bystander(&error)) {
            self.failed = Some((line, error));
        }
    }
}

/// One refused record takes the rest of its transaction with it, earlier lines included.
fn is_bystander(error: &Error) -> bool {
    error.kind() == ErrorKind::Transaction
}

fn blame(line: u64, error: Error) -> Failure {
    let too_large = error.kind() == ErrorKind::TooLarge && error.class() != ErrorClass::OutcomeUnknown;
    let failure = Failure::from(error).at_line(line);
    if too_large { Failure { exit: Exit::BadInput, ..failure } } else { failure }
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("expected at least one character") } else { Ok(text.replace(r"\t", "\t")) }
}
