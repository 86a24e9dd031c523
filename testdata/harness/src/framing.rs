//! Length-prefixed frames on a stream.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Far above any frame of a test; a larger length is somebody's bug or another protocol.
const LARGEST: usize = 1 << 28;

/// Reads one frame and returns what follows its length.
pub(crate) async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).await?;
    let mut body = vec![0; length_of(length)?];
    stream.read_exact(&mut body).await?;
    Ok(body.into())
}

pub(crate) fn length_of(prefix: [u8; 4]) -> io::Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    (length <= LARGEST).then_some(length).ok_or_else(|| io::Error::other(format!("{length} is no frame's length")))
}

pub(crate) fn framed(body: &[u8]) -> Bytes {
    [&(body.len() as u32).to_be_bytes(), body].concat().into()
}
