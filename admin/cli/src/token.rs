//! A TOKEN argument: the text itself, `@FILE`, or `-` for standard input.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};

use fencepost::{SinkState, Token};
use serde::Deserialize;

use crate::failure::{Exit, Failure, Result};
use crate::output::text;

pub(crate) const HELP: &str = "The token's text, @FILE, or - for standard input";

/// How the bytes of `Token::to_bytes` begin.
const BYTE_FORM: &[u8] = b"FPT";

/// The most that is decoded as JSON or UTF-16, which takes some times its size in memory. It holds the token of over
/// 50,000 partitions, and a longer token is read as plain text or as bytes.
const DECODED_LIMIT: usize = 16 << 20;

/// What `produce --json` prints. Its other fields are skipped without being kept.
#[derive(Deserialize)]
struct Document {
    token: String,
}

pub(crate) fn read(argument: &str) -> Result<Token> {
    let argument = argument.trim();
    let (source, bytes) = match argument.strip_prefix('@') {
        Some(path) => (format!("{path:?}"), File::open(path).and_then(bounded)),
        None if argument == "-" => ("standard input".to_owned(), bounded(io::stdin())),
        None => return parse(argument).map_err(|failure| suggest_file(failure, argument)),
    };
    let bad = |problem: &dyn std::fmt::Display| {
        Failure::new(Exit::BadInput, format!("cannot read a token from {source}: {problem}"))
    };
    let bytes = bytes.map_err(|error| bad(&error))?;
    let token = if bytes.starts_with(BYTE_FORM) {
        Token::from_bytes(&bytes).map_err(Failure::from)
    } else {
        decode(&bytes).and_then(|text| parse(&text))
    };
    let token = token.map_err(|failure| SinkState::from_bytes(&bytes).map_or(failure, |state| not_one_token(&state)));
    token.map_err(|failure| Failure { hints: failure.hints, ..bad(&failure.message) })
}

/// How a suggested command names the token that `argument` gave.
pub(crate) fn operand(argument: &str, token: &Token) -> String {
    if argument.starts_with('@') { argument.to_owned() } else { token.to_string() }
}

/// What the token's transaction holds, for a plan.
pub(crate) fn summary(token: &Token) -> String {
    let (records, partitions) = (token.record_count(), token.partitions().len() as u64);
    format!(
        "transaction {:?}, with {} in {}{}",
        token.transactional_id(),
        text::count(records, "record"),
        text::count(partitions, "partition"),
        if token.has_offsets() { " and a group's offsets" } else { "" }
    )
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(Token::MAX_LEN as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > Token::MAX_LEN {
        return Err(io::Error::other(format!("it is over the limit of {} bytes", Token::MAX_LEN)));
    }
    Ok(bytes)
}

/// PowerShell's `>` saves UTF-16.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let not_text = || Failure::new(Exit::BadInput, "this is not a fencepost token, in text form or as bytes");
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ if bytes.len() <= DECODED_LIMIT => return Ok(String::from_utf8_lossy(bytes)),
        _ => return str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| not_text()),
    };
    if bytes.len() > DECODED_LIMIT {
        return Err(not_text());
    }
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    Ok(String::from_utf16_lossy(&units).into())
}

/// Also takes what `produce --prepare --json` prints, and the quoted string that `jq .token` makes of that.
fn parse(text: &str) -> Result<Token> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if text.is_empty() {
        return Err(Failure::new(Exit::BadInput, "the token is empty; did `produce --prepare` fail?"));
    }
    let inner = match text.as_bytes() {
        _ if text.len() > DECODED_LIMIT => None,
        [b'{', ..] => serde_json::from_str::<Document>(text).ok().map(|document| document.token),
        _ => serde_json::from_str::<String>(text).ok(),
    };
    let text = inner.as_deref().unwrap_or(text);
    text.parse::<Token>().map_err(|error| text.parse().map_or(error.into(), |state| not_one_token(&state)))
}

/// A checkpoint holds a sink's state, so that is what an operator is likely to have.
fn not_one_token(state: &SinkState) -> Failure {
    let message = format!(
        "this is a sink's state for checkpoint {}, with {}",
        state.checkpoint(),
        text::count(state.tokens().len() as u64, "token")
    );
    let order = "commit them only if that checkpoint is durable, and in this order:".to_owned();
    let tokens = state.tokens().iter().map(Token::to_string);
    let hints = (!state.tokens().is_empty()).then_some(order).into_iter().chain(tokens).collect();
    Failure { exit: Exit::BadInput, message, hints }
}

fn suggest_file(failure: Failure, argument: &str) -> Failure {
    if !std::path::Path::new(argument).is_file() {
        return failure;
    }
    failure.hint(format!("to read it from that file, write {}", text::quoted(&format!("@{argument}"))))
}
