//! Length-prefixed frames on a stream.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Far above any frame of a test; a larger length is somebody's bug or another protocol.
const LARGEST: usize = 1 << 30;

/// Reads one frame and returns what follows its length.
pub(crate) async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let mut body = BytesMut::zeroed(read_length(stream).await?);
    stream.read_exact(&mut body).await?;
    Ok(body.freeze())
}

pub(crate) async fn read_length(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
    let length = stream.read_i32().await?;
    let valid = usize::try_from(length).ok().filter(|&length| length <= LARGEST);
    valid.ok_or_else(|| io::Error::other(format!("{length} is not the length of a frame")))
}
