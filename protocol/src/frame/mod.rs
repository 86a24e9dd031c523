//! Whole messages as they cross a connection: a four-byte length, a header and a body.
//!
//! The encoders write the length. The decoders take what follows it, since the caller has read it to know how much
//! to wait for.

mod segments;

use std::any::Any;

use bytes::Bytes;

pub use segments::Frame;

use crate::messages::api_versions::ApiVersionsResponse;
use crate::wire::{Cause, Fault, Field, Reader, Writer};
use crate::{ApiKey, DecodeError, EncodeError, ErrorCode, Message, Request, UnknownTags};

/// What precedes the body of every request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestHeader {
    /// The API that the body belongs to.
    pub api_key: ApiKey,
    /// The version of the body, and of the response.
    pub version: i16,
    /// Repeated in the response.
    pub correlation_id: i32,
    /// The name that the client gives itself.
    pub client_id: Option<String>,
}

/// Encodes a request. Fields that `version` lacks are left out, whatever they hold.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<Frame, EncodeError> {
    encode::<R>(version, |writer| {
        R::KEY.code().encode(writer)?;
        version.encode(writer)?;
        correlation_id.encode(writer)?;
        // The client id never takes the compact form, so that any broker can read any header this far.
        let length = Writer::bounded(client_id.len(), i16::MAX.into()).map_err(|fault| fault.at("client_id"))?;
        (length as i16).encode(writer)?;
        writer.put(client_id.as_bytes());
        if writer.flexible {
            UnknownTags::default().encode(writer)?;
        }
        request.encode(writer)
    })
    .map_err(|fault| fault.encoding(R::NAME, version))
}

/// Decodes the response to a request that was sent at `version`, and returns it with its correlation id.
///
/// An ApiVersions response that says `UNSUPPORTED_VERSION` is read as version 0, which is how brokers write it.
pub fn decode_response<R: Request>(body: Bytes, version: i16) -> Result<(i32, R::Response), DecodeError> {
    let refused = R::KEY == ApiKey::API_VERSIONS
        && body.get(4..6).is_some_and(|code| code == ErrorCode::UNSUPPORTED_VERSION.code().to_be_bytes());
    let version = if refused { 0 } else { version };
    let decode = || {
        let reader = &mut Reader::new(&body, version, is_flexible::<R>(version)?);
        let correlation_id = i32::decode(reader).map_err(|fault| fault.at("correlation_id"))?;
        if reader.flexible && response_header_has_tags::<R>() {
            skip_header_tags(reader)?;
        }
        let response = R::Response::decode(reader)?;
        // Bytes left over mean that the two ends disagree on the layout, and then no field can be trusted. A refusal
        // is spared, because it only leads to another request.
        if !refused {
            reader.finish()?;
        }
        Ok((correlation_id, response))
    };
    decode().map_err(|fault: Fault| fault.decoding(R::Response::NAME, Some(version)))
}

/// Reads the header of a request of any API and version, known or not.
pub fn peek_request(body: &[u8]) -> Result<RequestHeader, DecodeError> {
    // Ten fixed bytes, of which the last two are the length of the client id.
    let client_id_len = body.get(8..10).map_or(0, |length| i16::from_be_bytes([length[0], length[1]]).max(0));
    let header = Bytes::copy_from_slice(&body[..body.len().min(10 + client_id_len as usize)]);
    decode_header(&mut Reader::new(&header, 0, false))
}

/// Decodes a request. Bytes after its last field are ignored, as Kafka ignores them.
pub fn decode_request<R: Request>(body: Bytes) -> Result<(RequestHeader, R), DecodeError> {
    let reader = &mut Reader::new(&body, 0, false);
    let header = decode_header(reader)?;
    let mut decode = || {
        if header.api_key != R::KEY {
            return Err(Fault::new(Cause::OtherApi { found: header.api_key }));
        }
        reader.version = header.version;
        reader.flexible = is_flexible::<R>(header.version)?;
        if reader.flexible {
            skip_header_tags(reader)?;
        }
        R::decode(reader)
    };
    let request = decode().map_err(|fault| fault.decoding(R::NAME, Some(header.version)))?;
    Ok((header, request))
}

/// Encodes the response to a request that came at `version`.
///
/// An ApiVersions response that says `UNSUPPORTED_VERSION` is written as version 0, which every client can read.
pub fn encode_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Result<Frame, EncodeError> {
    let refused = (response as &dyn Any)
        .downcast_ref::<ApiVersionsResponse>()
        .is_some_and(|response| response.error == ErrorCode::UNSUPPORTED_VERSION);
    let version = if refused { 0 } else { version };
    encode::<R>(version, |writer| {
        correlation_id.encode(writer)?;
        if writer.flexible && response_header_has_tags::<R>() {
            UnknownTags::default().encode(writer)?;
        }
        response.encode(writer)
    })
    .map_err(|fault| fault.encoding(R::Response::NAME, version))
}

fn encode<R: Request>(version: i16, content: impl FnOnce(&mut Writer) -> Result<(), Fault>) -> Result<Frame, Fault> {
    let mut writer = Writer::new(version, is_flexible::<R>(version)?);
    writer.put(&[0; 4]);
    content(&mut writer)?;
    let length = Writer::bounded(writer.len() - 4, i32::MAX)?;
    writer.overwrite_start(&length.to_be_bytes());
    Ok(Frame::new(writer.into_segments()))
}

fn decode_header(reader: &mut Reader<'_>) -> Result<RequestHeader, DecodeError> {
    fn field<T: Field>(reader: &mut Reader<'_>, name: &'static str) -> Result<T, DecodeError> {
        T::decode(reader).map_err(|fault| fault.at(name).decoding("RequestHeader", None))
    }
    Ok(RequestHeader {
        api_key: ApiKey::new(field(reader, "api_key")?),
        version: field(reader, "version")?,
        correlation_id: field(reader, "correlation_id")?,
        client_id: field(reader, "client_id")?,
    })
}

fn skip_header_tags(reader: &mut Reader<'_>) -> Result<(), Fault> {
    UnknownTags::decode(reader, |_, _| Ok(true)).map(drop).map_err(|fault| fault.at("the header's tagged fields"))
}

/// A client must find the error code of ApiVersions before it knows which versions the broker has.
fn response_header_has_tags<R: Request>() -> bool {
    R::KEY != ApiKey::API_VERSIONS
}

/// Fails for a version that this crate does not have.
fn is_flexible<R: Request>(version: i16) -> Result<bool, Fault> {
    if !R::VERSIONS.contains(&version) {
        return Err(Fault::new(Cause::Version { oldest: *R::VERSIONS.start(), newest: *R::VERSIONS.end() }));
    }
    Ok(version >= R::FLEXIBLE_FROM)
}
