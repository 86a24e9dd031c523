//! The ZooKeeper of a 2.8 cluster. It has a JVM of its own, so that it survives the death of any broker.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::port::Port;
use super::server::Server;
use crate::eventually;
use crate::jvm::{Jvm, Scratch};

#[derive(Debug)]
pub(super) struct ZooKeeper {
    pub(super) server: Server,
    port: Port,
}

impl ZooKeeper {
    pub(super) fn new(scratch: &Scratch) -> Self {
        Self { server: Server::new("zookeeper".to_owned(), scratch), port: Port::free() }
    }

    pub(super) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port.number).into()
    }

    pub(super) async fn start(&self, jvm: &Jvm, scratch: &Scratch) -> Result<(), String> {
        let settings = [
            ("admin.enableServer", "false"),
            ("clientPort", &self.port.number.to_string()),
            ("clientPortAddress", "127.0.0.1"),
            ("dataDir", &self.server.data().display().to_string()),
            ("forceSync", "no"),
            ("maxSessionTimeout", "120000"),
            ("preAllocSize", "1024"),
            ("tickTime", "500"),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.server.launch(jvm, scratch, "org.apache.zookeeper.server.ZooKeeperServerMain", &settings.into(), &[]);
        self.server.started(&["Using checkIntervalMs"]).await
    }

    /// A broker that finds its own id registered gives up, and a killed one stays registered until its session ends.
    pub(super) async fn forgets(&self, node: i32) {
        let registration = format!("/brokers/ids/{node}");
        eventually(format!("ZooKeeper to end the session of node {node}"), || async {
            self.sessions().await.is_ok_and(|sessions| sessions.lines().all(|line| line.trim() != registration))
        })
        .await;
    }

    async fn sessions(&self) -> std::io::Result<String> {
        let mut stream = TcpStream::connect(self.address()).await?;
        stream.write_all(b"dump").await?;
        let mut sessions = String::new();
        stream.read_to_string(&mut sessions).await?;
        Ok(sessions)
    }
}
