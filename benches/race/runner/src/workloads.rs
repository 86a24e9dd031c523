//! The workloads. Each is a row of settings that every peer understands.

use fencepost_harness::Flavor;
use fencepost_protocol::records::Compression;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub flavor: Flavor,
    pub path: Path,
    /// Whether the peers read these records, which are then written beforehand.
    pub consume: bool,
    /// Whether the peers copy these records exactly once, from a topic that is written beforehand.
    pub copy: bool,
    pub records: usize,
    pub per_transaction: usize,
    /// Zero means no keys.
    pub key_bytes: usize,
    pub value_bytes: usize,
    /// How many different records there are: a power of two, and more than one batch holds.
    pub distinct: usize,
    pub partitions: i32,
    pub codec: Compression,
    pub linger_ms: u64,
    /// How many tasks or threads share one producer.
    pub tasks: usize,
    /// Whether the broker's answer is looked at for every record.
    pub awaited: bool,
    /// If not zero, records are sent at this pace, and the latency is that of each record.
    pub per_millisecond: usize,
    /// How many producers of one client share the transactions.
    pub producers: usize,
}

/// What lies between a peer and the broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Loopback,
    Tls,
    /// The fault proxy, which holds each reply for 20 ms.
    Distant,
}

const SMALL: Workload = Workload {
    name: "txn-small",
    flavor: Flavor::V2,
    path: Path::Loopback,
    consume: false,
    copy: false,
    records: 5_000_000,
    per_transaction: 100_000,
    key_bytes: 0,
    value_bytes: 100,
    distinct: 1 << 14,
    partitions: 6,
    codec: Compression::None,
    linger_ms: 5,
    tasks: 1,
    awaited: false,
    per_millisecond: 0,
    producers: 1,
};

const JSON: Workload = Workload {
    name: "txn-1k-lz4",
    records: 500_000,
    per_transaction: 10_000,
    key_bytes: 16,
    value_bytes: 1024,
    distinct: 1 << 13,
    codec: Compression::Lz4,
    ..SMALL
};

const COMMITS: Workload = Workload { name: "commit-rate-v2", records: 2000, per_transaction: 1, linger_ms: 0, ..SMALL };

pub const WORKLOADS: &[Workload] = &[
    SMALL,
    JSON,
    Workload { name: "consume", consume: true, ..SMALL },
    COMMITS,
    Workload { name: "txn-awaited", awaited: true, ..SMALL },
    Workload { name: "txn-64-tasks", tasks: 64, ..SMALL },
    Workload { name: "txn-100-partitions", records: 2_000_000, key_bytes: 16, partitions: 100, ..SMALL },
    Workload { name: "txn-1000-partitions", records: 2_000_000, key_bytes: 16, partitions: 1000, ..SMALL },
    Workload { name: "txn-1-producer", per_transaction: 10_000, ..SMALL },
    Workload { name: "txn-10-producers", producers: 10, per_transaction: 10_000, ..SMALL },
    Workload { name: "txn-100-producers", producers: 100, per_transaction: 10_000, ..SMALL },
    Workload { name: "txn-512k", records: 1000, per_transaction: 20, value_bytes: 512 << 10, distinct: 4, ..SMALL },
    Workload { name: "txn-1k-gzip", records: 100_000, codec: Compression::Gzip, ..JSON },
    Workload { name: "txn-1k-snappy", codec: Compression::Snappy, ..JSON },
    Workload { name: "txn-1k-zstd", codec: Compression::Zstd, ..JSON },
    Workload { name: "consume-1k-lz4", consume: true, ..JSON },
    Workload { name: "pipeline", copy: true, records: 2_000_000, ..SMALL },
    Workload { name: "steady", per_millisecond: 10, records: 30_000, per_transaction: 10_000, linger_ms: 0, ..SMALL },
    Workload { name: "txn-20ms", path: Path::Distant, records: 1_000_000, ..SMALL },
    Workload { name: "consume-20ms", path: Path::Distant, consume: true, records: 2_000_000, ..SMALL },
    Workload { name: "commit-rate-20ms", path: Path::Distant, records: 50, ..COMMITS },
    Workload { name: "txn-tls", path: Path::Tls, ..SMALL },
    Workload { name: "consume-tls", path: Path::Tls, consume: true, ..SMALL },
    Workload { name: "commit-rate-v1", flavor: Flavor::V1, ..COMMITS },
];

impl Workload {
    /// The same workload with more or fewer transactions, each of the same size.
    pub fn scaled(self, scale: f64) -> Self {
        let transactions = ((self.records / self.per_transaction) as f64 * scale).round() as usize;
        Self { records: transactions.max(1).saturating_mul(self.per_transaction), ..self }
    }

    /// Whether one broker can serve both.
    pub fn shares_a_broker_with(&self, other: &Self) -> bool {
        self.flavor == other.flavor && (self.path == Path::Tls) == (other.path == Path::Tls)
    }

    /// Whether the point of the workload is the time that a commit takes.
    pub fn is_about_commits(&self) -> bool {
        self.per_transaction == 1
    }
}
