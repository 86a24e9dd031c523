//! How values are laid out in a message, and the macro that builds messages from them.

mod error;
mod field;
mod message;
mod reader;
mod tags;
mod writer;

pub use error::{DecodeError, EncodeError};
pub use tags::UnknownTags;

pub(crate) use error::{Cause, Fault};
pub(crate) use field::{Field, Length, Shown, nullable};
pub(crate) use message::message;
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;
