//! The clients in the race: what each can do, and how it is built and started.

use std::path::{Path, PathBuf};

use fencepost_protocol::records::Compression;
use race_workload::Result;
use tokio::process::Command;

use crate::workloads::{self, Workload};

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Also its folder in `peers`.
    pub name: &'static str,
    language: Language,
    /// Whether the peer takes part in a workload.
    pub enters: fn(&Workload) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Language {
    Rust,
    Go,
    Java,
}

pub const FENCEPOST: Peer = Peer { name: "fencepost", language: Language::Rust, enters: |_| true };

/// Not a client: the least work that the records need.
pub const FLOOR: Peer = Peer { name: "floor", language: Language::Rust, enters: has_floor };

pub const PEERS: &[Peer] = &[
    FENCEPOST,
    Peer { name: "rdkafka", language: Language::Rust, enters: |it| is_basic(it) && !it.awaited },
    // Its every call returns the broker's answer, and it has TLS.
    Peer {
        name: "barnabas",
        language: Language::Rust,
        enters: |it| is_plain(&Workload { awaited: false, path: workloads::Path::Loopback, ..*it }),
    },
    Peer {
        name: "partitionline",
        language: Language::Rust,
        enters: |it| is_plain(it) && it.codec != Compression::Zstd,
    },
    Peer { name: "franz-go", language: Language::Go, enters: |it| it.producers == 1 },
    Peer { name: "java", language: Language::Java, enters: |it| it.producers == 1 },
    FLOOR,
];

fn is_basic(workload: &Workload) -> bool {
    workload.producers == 1 && !workload.copy && workload.path != workloads::Path::Tls
}

fn is_plain(workload: &Workload) -> bool {
    is_basic(workload) && workload.tasks == 1 && !workload.awaited && workload.per_millisecond == 0
}

fn has_floor(workload: &Workload) -> bool {
    let has_codec = workload.codec == Compression::None || (workload.codec == Compression::Lz4 && !workload.consume);
    has_codec && is_plain(workload) && workload.path == workloads::Path::Loopback && !workload.is_about_commits()
}

impl Peer {
    /// A JVM needs a whole run to compile its code. The others only need their connections and buffers.
    /// A copy cannot stop early.
    pub fn warm_up(&self, workload: &Workload) -> usize {
        let whole = self.language == Language::Java || workload.copy;
        if whole { workload.records } else { workload.per_transaction * workload.producers }
    }

    pub async fn build(&self) -> Result<()> {
        let out = binaries()?;
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../peers").join(self.name);
        let tool = |program| {
            let mut command = Command::new(program);
            command.current_dir(&source);
            command
        };
        match self.language {
            Language::Rust => run(tool("cargo").args(["build", "--release", "--target-dir"]).arg(out.join(".."))).await,
            Language::Go => run(tool("go").args(["build", "-buildvcs=false", "-o"]).arg(self.program()?)).await,
            Language::Java => {
                let (classes, jars) = (self.program()?, self.program()?.join("jars"));
                let copy = ["--quiet", "--batch-mode", "dependency:copy-dependencies"];
                run(tool("mvn").args(copy).arg(format!("-DoutputDirectory={}", jars.display()))).await?;
                let mut javac = tool("javac");
                javac.args(["-Xlint:all", "-Werror", "--release", "17", "-d"]).arg(classes);
                run(javac.arg("-cp").arg(jars.join("*")).args(["Job.java", "Race.java"])).await
            }
        }
    }

    pub fn command(&self) -> Result<Command> {
        let program = self.program()?;
        let mut command = Command::new(if self.language == Language::Java { Path::new("java") } else { &program });
        match self.language {
            Language::Rust => &mut command,
            Language::Go => command.env("GOGC", "400"),
            Language::Java => command.args([
                "-XX:+UseParallelGC",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                "-cp",
                &format!("{0}:{0}/jars/*", program.display()),
                "Race",
            ]),
        };
        Ok(command)
    }

    fn program(&self) -> Result<PathBuf> {
        Ok(binaries()?.join(format!("peer-{}", self.name)))
    }
}

/// The folder of the runner's own binary, where the peers' go too.
pub fn binaries() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().ok_or("the runner is in no folder")?.to_owned())
}

async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status().await;
    let status = status.map_err(|error| format!("cannot run `{program}`: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("`{program}` ended with {status}").into()) }
}
