//! Kafka's wire format: messages, record batches and compression.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.
//!
//! Nothing here does I/O. [`messages`] holds the requests and responses, and [`frame`] turns them into bytes and
//! back, for either end of a connection. [`records`] builds and reads the batches inside Produce and Fetch.
//!
//! ```
//! use fencepost_protocol::frame;
//! use fencepost_protocol::messages::end_txn::EndTxnRequest;
//!
//! let request = EndTxnRequest::default().transactional_id("billing-0").producer_id(7).committed(true);
//! let bytes = frame::encode_request(&request, 5, 1, "my-client")?.into_bytes();
//!
//! // A broker reads the four bytes of length, and then the rest.
//! let (header, received) = frame::decode_request::<EndTxnRequest>(bytes.slice(4..))?;
//! assert_eq!((header.version, received), (5, request));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod base64;
pub mod frame;
pub mod messages;
pub mod records;
#[doc(hidden)]
pub mod transaction_log;

mod api;
mod api_key;
mod error_code;
mod uuid;
mod wire;

pub use api::{ApiVisitor, Message, Request, Response, visit_apis};
pub use api_key::ApiKey;
pub use error_code::ErrorCode;
pub use uuid::Uuid;
pub use wire::{DecodeError, EncodeError, UnknownTags};
