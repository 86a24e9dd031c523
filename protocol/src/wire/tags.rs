//! The tagged fields that end every structure in a flexible version.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;

use super::{Fault, Field, Reader, Shown, Writer};

/// Tagged fields that this crate has no name for. They are kept, and written out again.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UnknownTags(BTreeMap<u32, Bytes>);

impl UnknownTags {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The encoded value under a tag.
    pub fn get(&self, tag: u32) -> Option<&Bytes> {
        self.0.get(&tag)
    }

    /// Sets the encoded value under a tag.
    pub fn insert(&mut self, tag: u32, value: impl Into<Bytes>) {
        self.0.insert(tag, value.into());
    }

    /// Each tag and its encoded value, in the order of the tags.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Bytes)> {
        self.0.iter().map(|(tag, value)| (*tag, value))
    }

    /// Adds a known field, so that known and unknown tags go out in one ascending order.
    pub(crate) fn insert_field(&mut self, tag: u32, field: &impl Field, version: i16) -> Result<(), Fault> {
        let mut writer = Writer::new(version, true);
        field.encode(&mut writer)?;
        self.insert(tag, writer.into_segments().make_contiguous().concat());
        Ok(())
    }

    pub(crate) fn encode(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.varint(Writer::bounded(self.0.len(), i32::MAX)? as u32);
        for (tag, value) in self.iter() {
            writer.varint(tag);
            writer.varint(Writer::bounded(value.len(), i32::MAX)? as u32);
            writer.put(value);
        }
        Ok(())
    }

    /// Offers each tag to `known`, which says whether it read the value, and returns the others.
    pub(crate) fn decode(
        reader: &mut Reader<'_>,
        mut known: impl FnMut(u32, &mut Reader<'_>) -> Result<bool, Fault>,
    ) -> Result<Self, Fault> {
        let mut unknown = Self::default();
        for _ in 0..reader.varint()? {
            let tag = reader.varint()?;
            let length = reader.varint()? as usize;
            let mut value = reader.section(length)?;
            if !known(tag, &mut value)? {
                unknown.insert(tag, value.shared(length)?);
            }
        }
        Ok(unknown)
    }
}

impl fmt::Debug for UnknownTags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(tag, value)| (tag, Shown(value)))).finish()
    }
}
