//! What one worker's sink puts into a checkpoint.

use std::fmt;
use std::str::FromStr;

use bytes::BufMut;
use fencepost_client::{Error, Result};

use crate::Token;
use crate::stored::{Format, put_bytes, put_text, serde_as_text};

static FORMAT: Format = Format { name: "sink state", magic: *b"FPS", version: 1, prefix: "fencepost-sink_" };

/// One worker's part of a checkpoint: the tokens that it does not yet know to be committed.
///
/// Like a [`Token`], it has a byte form and a one-line text form, which every later release reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SinkState {
    pub(super) prefix: String,
    pub(super) run: u64,
    pub(super) worker: u32,
    pub(super) checkpoint: u64,
    pub(super) tokens: Vec<Token>,
}

impl SinkState {
    /// Reads the byte form. Anything but a whole, unchanged state is an error of kind `InvalidToken`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (mut state, tokens) = FORMAT.open(bytes, |reader| {
            let prefix = reader.text()?.to_owned();
            let state =
                Self { prefix, run: reader.u64()?, worker: reader.u32()?, checkpoint: reader.u64()?, tokens: vec![] };
            let tokens = (0..reader.u32()?).map(|_| reader.bytes().map(Token::from_bytes));
            Ok((state, tokens.collect::<Result<Result<Vec<_>>, _>>()?))
        })?;
        state.tokens = tokens?;
        Ok(state)
    }

    /// The byte form.
    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal(|out| {
            put_text(out, &self.prefix);
            out.put_u64(self.run);
            out.put_u32(self.worker);
            out.put_u64(self.checkpoint);
            out.put_u32(self.tokens.len() as u32);
            self.tokens.iter().for_each(|token| put_bytes(out, &token.to_bytes()));
        })
    }

    /// The run that took the snapshot. The engine must refuse a checkpoint from a run below its own.
    pub fn run(&self) -> u64 {
        self.run
    }

    /// The worker that took it.
    pub fn worker(&self) -> u32 {
        self.worker
    }

    /// The checkpoint that it was taken for.
    pub fn checkpoint(&self) -> u64 {
        self.checkpoint
    }

    /// The tokens, oldest first. Once the checkpoint is durable any process may commit them, in this order.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }
}

/// Writes the text form.
impl fmt::Display for SinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FORMAT.to_text(&self.to_bytes()))
    }
}

/// Reads the text form, ignoring white space and a byte order mark around it.
impl FromStr for SinkState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&FORMAT.read_text(text)?)
    }
}

serde_as_text!(SinkState);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_state_of_format_1_still_opens() {
        let token: Token = include_str!("../../../testdata/tokens/format-1.txt").parse().unwrap();
        let expected =
            SinkState { prefix: "orders".into(), run: 12, worker: 3, checkpoint: 1 << 40, tokens: vec![token; 2] };
        let text = include_str!("../../../testdata/sink-states/format-1.txt");
        assert_eq!(text.parse::<SinkState>().unwrap(), expected);
        assert_eq!(expected.to_string(), text.trim());
    }

    #[test]
    fn a_token_and_a_state_are_not_taken_for_each_other() {
        let token: Token = include_str!("../../../testdata/tokens/format-1.txt").parse().unwrap();
        let error = SinkState::from_bytes(&token.to_bytes()).unwrap_err();
        assert!(error.to_string().starts_with("this is not a fencepost sink state"), "{error}");
    }
}
