//! The types that a field can have.

use std::fmt;

use bytes::Bytes;

use super::{Cause, Fault, Reader, Writer};
use crate::{ErrorCode, Uuid};

/// A value with a wire form. It cannot be named outside the crate, which seals [`crate::Message`].
pub trait Field: Sized + fmt::Debug {
    #[doc(hidden)]
    fn encode(&self, writer: &mut Writer) -> Result<(), Fault>;

    #[doc(hidden)]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault>;

    /// `Debug`, except that bytes show as their length: they hold users' records and secrets.
    #[doc(hidden)]
    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Makes [`Field::show`] a value's `Debug`.
pub(crate) struct Shown<'a, T>(pub(crate) &'a T);

impl<T: Field> fmt::Debug for Shown<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.show(f)
    }
}

/// Stands in `Debug` for contents that must not reach a log.
pub(crate) struct Length(pub(crate) usize);

impl fmt::Debug for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0)
    }
}

macro_rules! fixed_width {
    ($($ty:ty: $to_bytes:expr, $from_bytes:expr;)*) => {$(
        impl Field for $ty {
            fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
                writer.put(&$to_bytes(*self));
                Ok(())
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault> {
                reader.array().map($from_bytes)
            }
        }
    )*};
}

fixed_width! {
    i8: i8::to_be_bytes, i8::from_be_bytes;
    i16: i16::to_be_bytes, i16::from_be_bytes;
    i32: i32::to_be_bytes, i32::from_be_bytes;
    i64: i64::to_be_bytes, i64::from_be_bytes;
    bool: |flag| [u8::from(flag)], |[byte]| byte != 0;
    Uuid: |id: Uuid| *id.as_bytes(), Uuid::from_bytes;
    ErrorCode: |error: ErrorCode| error.code().to_be_bytes(), |bytes| ErrorCode::new(i16::from_be_bytes(bytes));
}

/// Gives a structure its null form: one byte before it, negative if nothing follows.
macro_rules! nullable {
    ($name:ident) => {
        impl $crate::wire::Field for Option<$name> {
            fn encode(&self, writer: &mut $crate::wire::Writer) -> Result<(), $crate::wire::Fault> {
                if self.is_some() { 1_i8 } else { -1 }.encode(writer)?;
                self.iter().try_for_each(|value| value.encode(writer))
            }

            fn decode(reader: &mut $crate::wire::Reader<'_>) -> Result<Self, $crate::wire::Fault> {
                if i8::decode(reader)? < 0 { Ok(None) } else { $name::decode(reader).map(Some) }
            }
        }
    };
}

pub(crate) use nullable;

/// A value that starts with its length, and so has a null form.
trait Counted: Field {
    /// Whether the length takes two bytes, and not four, before the flexible versions.
    const SHORT: bool = false;

    fn decode_items(reader: &mut Reader<'_>, length: usize) -> Result<Self, Fault>;

    fn decode_not_null(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        let length = reader.length(Self::SHORT)?.ok_or_else(|| Fault::new(Cause::Null))?;
        Self::decode_items(reader, length)
    }
}

impl<T: Counted> Field for Option<T> {
    fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
        match self {
            Some(value) => value.encode(writer),
            None => writer.length(None, T::SHORT),
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        reader.length(T::SHORT)?.map(|length| T::decode_items(reader, length)).transpose()
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.as_ref().map(Shown), f)
    }
}

impl Field for String {
    fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.length(Some(self.len()), Self::SHORT)?;
        writer.put(self.as_bytes());
        Ok(())
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::decode_not_null(reader)
    }
}

impl Counted for String {
    const SHORT: bool = true;

    fn decode_items(reader: &mut Reader<'_>, length: usize) -> Result<Self, Fault> {
        std::str::from_utf8(reader.slice(length)?).map(str::to_owned).map_err(|_| Fault::new(Cause::Utf8))
    }
}

impl Field for Bytes {
    fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.length(Some(self.len()), Self::SHORT)?;
        writer.share(self);
        Ok(())
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::decode_not_null(reader)
    }

    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&Length(self.len()), f)
    }
}

impl Counted for Bytes {
    fn decode_items(reader: &mut Reader<'_>, length: usize) -> Result<Self, Fault> {
        reader.shared(length)
    }
}

impl<T: Field> Field for Vec<T> {
    fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.length(Some(self.len()), Self::SHORT)?;
        self.iter().try_for_each(|item| item.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::decode_not_null(reader)
    }
}

impl<T: Field> Counted for Vec<T> {
    fn decode_items(reader: &mut Reader<'_>, length: usize) -> Result<Self, Fault> {
        // An item is larger in memory than on the wire, so the count alone reserves no more than the input's own
        // size. Past that, the vector grows only as items really decode.
        let mut items = Vec::with_capacity(length.min(reader.left().div_ceil(size_of::<T>().max(1))));
        for _ in 0..length {
            items.push(T::decode(reader)?);
        }
        Ok(items)
    }
}
