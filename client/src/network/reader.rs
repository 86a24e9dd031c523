//! Cuts a byte stream into reply frames.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Address;
use super::fault::Fault;
use crate::spares::Spares;

/// Frames up to this size are copied out of the read buffer. Larger ones are read into a recycled buffer.
const SMALL: usize = 16 * 1024;
const SPARE_BUFFERS: usize = 3;

pub(super) struct FrameReader<S> {
    stream: S,
    address: Address,
    limit: usize,
    small: BytesMut,
    /// A large frame being read, and its full length.
    large: Option<(Vec<u8>, usize)>,
    spares: Spares,
}

impl<S: AsyncRead + Unpin> FrameReader<S> {
    pub(super) fn new(stream: S, address: Address, limit: usize) -> Self {
        Self {
            stream,
            address,
            limit,
            small: BytesMut::new(),
            large: None,
            spares: Spares::new(SPARE_BUFFERS, usize::MAX),
        }
    }

    /// The next frame, without its length. Cancelling loses nothing.
    pub(super) async fn next(&mut self) -> Result<Bytes, Fault> {
        loop {
            if let Some(frame) = self.take_frame()? {
                return Ok(frame);
            }
            let read = match &mut self.large {
                Some((buffer, length)) => {
                    let missing = *length - buffer.len();
                    self.stream.read_buf(&mut buffer.limit(missing)).await
                }
                None => {
                    self.small.reserve(1024);
                    self.stream.read_buf(&mut self.small).await
                }
            };
            let source = match read {
                Ok(1..) => continue,
                Err(source) if source.kind() != io::ErrorKind::UnexpectedEof => source,
                Ok(0) | Err(_) => io::Error::new(io::ErrorKind::UnexpectedEof, "the broker closed it"),
            };
            return Err(Fault::Lost { address: self.address.clone(), source });
        }
    }

    fn take_frame(&mut self) -> Result<Option<Bytes>, Fault> {
        if let (None, Some(prefix)) = (&self.large, self.small.first_chunk()) {
            let length = self.length(*prefix)?;
            if self.small.len() - 4 >= length {
                let frame = Bytes::copy_from_slice(&self.small[4..4 + length]);
                self.small.advance(4 + length);
                return Ok(Some(frame));
            }
            if length > SMALL {
                let mut buffer = self.buffer(length);
                buffer.extend_from_slice(&self.small[4..]);
                self.small.clear();
                self.large = Some((buffer, length));
            }
        }
        let whole = self.large.take_if(|(buffer, length)| buffer.len() == *length);
        Ok(whole.map(|(buffer, _)| self.spares.lend(buffer)))
    }

    fn length(&self, prefix: [u8; 4]) -> Result<usize, Fault> {
        let length = u32::from_be_bytes(prefix);
        if length as usize <= self.limit {
            return Ok(length as usize);
        }
        let address = self.address.clone();
        Err(match &prefix {
            // A server that finds no HTTP version in a request may send its error page with no status line.
            b"HTTP" | b"<!DO" | b"<!do" | b"<HTM" | b"<htm" => Fault::Foreign { address, protocol: "HTTP" },
            b"SSH-" => Fault::Foreign { address, protocol: "SSH" },
            [0x15 | 0x16, 0x03, ..] => Fault::Encrypted { address },
            _ => Fault::Oversized { address, length, limit: self.limit },
        })
    }

    /// An empty buffer with room for `length`, and not much more, since a frame is accounted for by its length.
    fn buffer(&self, length: usize) -> Vec<u8> {
        let spare = self.spares.take(|capacity| (length..=length.saturating_mul(2)).contains(&capacity));
        spare.unwrap_or_else(|| Vec::with_capacity(length + length / 8))
    }
}

/// The frames of a stream that arrives `chunk` bytes at a time, up to its end or its first fault. It is for fuzz targets.
pub fn read_frames(stream: &[u8], chunk: usize, limit: usize) -> Vec<Bytes> {
    let Some(address) = Address::advertised("fuzz", 1) else { return Vec::new() };
    let mut reader = FrameReader::new(AsyncReadExt::take(stream, 0), address, limit);
    let (mut frames, mut context) = (Vec::new(), Context::from_waker(Waker::noop()));
    loop {
        // The end of each chunk reads as a lost connection, after which a reader can go on.
        let read = pin!(reader.next()).poll(&mut context);
        match read {
            Poll::Ready(Ok(frame)) => frames.push(frame),
            Poll::Ready(Err(Fault::Lost { .. })) if !reader.stream.get_ref().is_empty() => {
                reader.stream.set_limit(chunk.max(1) as u64)
            }
            _ => return frames,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn address() -> Address {
        Address::advertised("broker", 1).unwrap()
    }

    #[tokio::test]
    async fn frames_of_every_size_survive_any_chunking() {
        let frames: Vec<Vec<u8>> = [0, 1, SMALL, SMALL + 1, 5, 3 * SMALL, 3 * SMALL - 7, 9]
            .map(|length| (0..length).map(|at| (at * 7 + length) as u8).collect())
            .into();
        let wire: Vec<u8> = frames.iter().flat_map(|f| [&(f.len() as u32).to_be_bytes()[..], f].concat()).collect();
        for chunk in [3, 1000, 1 << 20] {
            let (mut far, near) = tokio::io::duplex(chunk);
            let wire = wire.clone();
            tokio::spawn(async move { far.write_all(&wire).await });
            let mut reader = FrameReader::new(near, address(), 1 << 20);
            for frame in &frames {
                assert_eq!(reader.next().await.unwrap(), frame);
            }
            assert!(matches!(reader.next().await, Err(Fault::Lost { .. })));
        }
    }

    #[tokio::test]
    async fn other_servers_and_huge_lengths_are_named() {
        let cases: [(&[u8], &str); 5] = [
            (b"HTTP/1.1 400", "in HTTP"),
            (b"<!DOCTYPE HTML>", "in HTTP"),
            (b"<html>", "in HTTP"),
            (b"\x15\x03\x03\x00\x02", "in TLS"),
            (b"\x80\0\0\0", "receive.message.max.bytes"),
        ];
        for (wire, words) in cases {
            let fault = FrameReader::new(wire, address(), 1 << 27).next().await.unwrap_err();
            assert!(fault.to_string().contains(words), "{fault}");
        }
    }
}
