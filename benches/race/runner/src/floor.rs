//! The other end of the floor's socket, which carries bare batches.

use bytes::BytesMut;
use fencepost_protocol::records::{Batches, Compression};
use race_workload::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::audit::Audit;
use crate::log;

/// Takes batches until the floor hangs up. They are checked only then, so that checking never holds the floor back.
pub async fn receive(listener: TcpListener, codec: Compression) -> Result<Audit> {
    let (mut socket, _) = listener.accept().await?;
    let mut received = BytesMut::with_capacity(64 << 20);
    while socket.read_buf(&mut received).await? > 0 {}
    let mut audit = Audit::default();
    for batch in Batches::new(received.freeze()) {
        audit.add(&batch?, codec)?;
    }
    Ok(audit)
}

/// Sends the floor a topic's batches of records, as fast as the broker gives them.
pub async fn serve(listener: TcpListener, bootstrap: &str, topic: &str, partitions: i32) -> Result<()> {
    let (mut socket, _) = listener.accept().await?;
    log::read(bootstrap, topic, partitions, async |batch| {
        if !batch.is_control() {
            socket.write_all(batch.as_bytes()).await?;
        }
        Ok(())
    })
    .await
}
