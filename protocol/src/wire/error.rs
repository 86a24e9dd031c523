//! Why a message could not be written or read, and where.

use std::fmt;

use snafu::Snafu;

use crate::ApiKey;

/// Bytes that are not the message they should be. It names the message and the field.
#[derive(Clone, Debug, PartialEq, Eq, Snafu)]
#[snafu(display("cannot decode {context}"))]
pub struct DecodeError {
    context: Box<Context>,
}

/// A message that has no form at the chosen version. It names the message and the field.
#[derive(Clone, Debug, PartialEq, Eq, Snafu)]
#[snafu(display("cannot encode {context}"))]
pub struct EncodeError {
    context: Box<Context>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Context {
    message: &'static str,
    version: Option<i16>,
    fault: Fault,
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message)?;
        if let Some(version) = self.version {
            write!(f, " v{version}")?;
        }
        if let Some(field) = self.fault.0.field {
            write!(f, " at {field}")?;
        }
        write!(f, ": {}", self.fault.0.cause)
    }
}

/// A failure on its way up from a field. Boxed, so that the results of small reads stay small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(Box<Located>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Located {
    field: Option<&'static str>,
    cause: Cause,
}

impl Fault {
    #[cold]
    pub(crate) fn new(cause: Cause) -> Self {
        Self(Box::new(Located { field: None, cause }))
    }

    /// Names the field, unless one deeper in the message is already named.
    #[cold]
    pub(crate) fn at(mut self, field: &'static str) -> Self {
        self.0.field.get_or_insert(field);
        self
    }

    pub(crate) fn decoding(self, message: &'static str, version: Option<i16>) -> DecodeError {
        DecodeError { context: Box::new(Context { message, version, fault: self }) }
    }

    pub(crate) fn encoding(self, message: &'static str, version: i16) -> EncodeError {
        EncodeError { context: Box::new(Context { message, version: Some(version), fault: self }) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Snafu)]
pub(crate) enum Cause {
    #[snafu(display("it needs at least {needed} bytes and only {left} are left"))]
    Truncated { needed: usize, left: usize },
    #[snafu(display("{left} bytes are left over after the last field"))]
    Leftover { left: usize },
    #[snafu(display("its length is {length}"))]
    NegativeLength { length: i32 },
    #[snafu(display("a varint does not fit in 32 bits"))]
    Varint,
    #[snafu(display("the text is not UTF-8"))]
    Utf8,
    #[snafu(display("it is null, which this version does not allow"))]
    Null,
    #[snafu(display("its length is {length} and the protocol allows at most {limit}"))]
    TooLong { length: usize, limit: usize },
    #[snafu(display("only versions {oldest} to {newest} are supported"))]
    Version { oldest: i16, newest: i16 },
    #[snafu(display("the frame holds a request for {found}"))]
    OtherApi { found: ApiKey },
}
