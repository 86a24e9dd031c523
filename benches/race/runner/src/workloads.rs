//! The workloads. Each is a row of settings that every peer understands.

use fencepost_harness::Flavor;
use fencepost_protocol::records::Compression;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub flavor: Flavor,
    /// Whether the peers read these records, which are then written beforehand.
    pub consume: bool,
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
}

const SMALL: Workload = Workload {
    name: "txn-small",
    flavor: Flavor::V2,
    consume: false,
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
    Workload { name: "commit-rate-v1", flavor: Flavor::V1, ..COMMITS },
    Workload { name: "txn-awaited", awaited: true, ..SMALL },
    Workload { name: "txn-64-tasks", tasks: 64, ..SMALL },
    Workload { name: "txn-1000-partitions", records: 2_000_000, key_bytes: 16, partitions: 1000, ..SMALL },
    Workload { name: "txn-512k", records: 1000, per_transaction: 20, value_bytes: 512 << 10, distinct: 4, ..SMALL },
    Workload { name: "txn-1k-gzip", records: 100_000, codec: Compression::Gzip, ..JSON },
    Workload { name: "txn-1k-snappy", codec: Compression::Snappy, ..JSON },
    Workload { name: "txn-1k-zstd", codec: Compression::Zstd, ..JSON },
    Workload { name: "consume-1k-lz4", consume: true, ..JSON },
];

impl Workload {
    /// The same workload with more or fewer transactions, each of the same size.
    pub fn scaled(self, scale: f64) -> Self {
        let transactions = ((self.records / self.per_transaction) as f64 * scale).round() as usize;
        Self { records: transactions.max(1).saturating_mul(self.per_transaction), ..self }
    }

    /// Whether the point of the workload is the time that a commit takes.
    pub fn is_about_commits(&self) -> bool {
        self.per_transaction == 1
    }
}
