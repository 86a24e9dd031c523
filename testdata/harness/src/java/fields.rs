//! The form of the Java peer's commands and answers: a list of nullable byte strings, with numbers as decimal text.

use std::collections::VecDeque;
use std::fmt::{Debug, Display};
use std::io::{self, Read};
use std::str::FromStr;

use bytes::{BufMut, Bytes};

#[derive(Debug, Default)]
pub(crate) struct Fields(VecDeque<Option<Bytes>>);

impl Fields {
    pub(crate) fn command(name: &str) -> Self {
        Self::default().with(name)
    }

    pub(crate) fn with(self, field: impl Display) -> Self {
        self.with_optional(Some(field))
    }

    pub(super) fn with_optional(self, field: Option<impl Display>) -> Self {
        self.with_bytes(field.map(|field| field.to_string().into()))
    }

    pub(super) fn with_bytes(mut self, field: Option<Bytes>) -> Self {
        self.0.push_back(field);
        self
    }

    pub(super) fn with_pairs(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self.with(pairs.len()), |fields, (key, value)| fields.with(key).with(value))
    }

    pub(super) fn bytes(&mut self) -> Option<Bytes> {
        self.0.pop_front().expect("the answer has another field")
    }

    pub(crate) fn parse<T: FromStr<Err: Debug>>(&mut self) -> T {
        let field = self.bytes().expect("the field is not null");
        String::from_utf8_lossy(&field).parse().expect("the field has the agreed type")
    }

    /// Applies `item` until no field is left.
    pub(crate) fn items<T>(mut self, mut item: impl FnMut(&mut Self) -> T) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| item(&mut self)))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(self.0.len() as i32);
        for field in &self.0 {
            out.put_i32(field.as_ref().map_or(-1, |field| field.len() as i32));
            out.put_slice(field.as_deref().unwrap_or_default());
        }
    }

    pub(super) fn read(input: &mut impl Read) -> io::Result<Self> {
        let count = read_i32(input)?;
        let field = |_| {
            let Ok(length) = usize::try_from(read_i32(input)?) else { return Ok(None) };
            let mut field = vec![0; length];
            input.read_exact(&mut field)?;
            Ok(Some(field.into()))
        };
        (0..count).map(field).collect::<io::Result<_>>().map(Self)
    }
}

pub(super) fn read_i32(input: &mut impl Read) -> io::Result<i32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes)?;
    Ok(i32::from_be_bytes(bytes))
}
