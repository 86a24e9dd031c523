//! What consumers put inside JoinGroup and SyncGroup. The coordinator passes it on.
//!
//! Each structure starts with its own version. Members of different ages share a group, so a reader takes the fields
//! that it knows and ignores the rest.

use bytes::Bytes;

use crate::wire::{Cause, Fault, Field, Reader, Writer, message};
use crate::{DecodeError, EncodeError};

/// The protocol type of groups of consumers.
pub const PROTOCOL_TYPE: &str = "consumer";
/// The latest version of both structures.
pub const LATEST_VERSION: i16 = 3;

message! {
    /// A member's metadata in JoinGroup.
    ConsumerProtocolSubscription {
        topics: Vec<String>,
        /// The assignor's own.
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        /// The generation in which it was given those.
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    /// A member's assignment in SyncGroup.
    ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartition>,
        /// The assignor's own.
        user_data: Option<Bytes>,
    }

    /// Some partitions of one topic.
    TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }
}

macro_rules! versioned {
    ($($name:ident),*) => {$(
        impl $name {
            /// The version, followed by the fields that it has.
            pub fn to_bytes(&self, version: i16) -> Result<Bytes, EncodeError> {
                write(self, version).map_err(|fault| fault.encoding(stringify!($name), version))
            }

            /// Reads any version.
            pub fn from_bytes(bytes: &Bytes) -> Result<Self, DecodeError> {
                read(bytes).map_err(|fault| fault.decoding(stringify!($name), None))
            }
        }
    )*};
}

versioned!(ConsumerProtocolSubscription, ConsumerProtocolAssignment);

fn write(value: &impl Field, version: i16) -> Result<Bytes, Fault> {
    check(version, LATEST_VERSION)?;
    let mut writer = Writer::new(version, false);
    version.encode(&mut writer)?;
    value.encode(&mut writer)?;
    Ok(Vec::from(writer.into_segments()).concat().into())
}

fn read<T: Field>(bytes: &Bytes) -> Result<T, Fault> {
    let mut reader = Reader::new(bytes, 0, false);
    reader.version = i16::decode(&mut reader)?;
    check(reader.version, i16::MAX)?;
    T::decode(&mut reader)
}

fn check(version: i16, latest: i16) -> Result<(), Fault> {
    if (0..=latest).contains(&version) {
        Ok(())
    } else {
        Err(Fault::new(Cause::Version { oldest: 0, newest: LATEST_VERSION }))
    }
}
