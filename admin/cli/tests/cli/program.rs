//! Running the binary.

use std::path::PathBuf;
use std::process::{Output, Stdio};

use fencepost_harness::{Cluster, patiently, unique};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// A finished run.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// The binary with pipes on all sides. The broker comes from the environment, so no run reaches the default address.
pub(crate) fn command(bootstrap: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost"));
    command.env("FENCEPOST_BOOTSTRAP_SERVER", bootstrap).env_remove("CLICOLOR_FORCE").args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// Sends a running command the signal of this name, such as `INT`.
pub(crate) async fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

pub(crate) async fn finish(child: Child) -> Ran {
    let Output { status, stdout, stderr } = patiently("the command to end", child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
}

pub(crate) async fn run_at(bootstrap: &str, arguments: &[&str], input: &str) -> Ran {
    let mut child = command(bootstrap, arguments).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails need not read all of its input.
    let feeding = async move { stdin.write_all(input.as_bytes()).await.ok() };
    tokio::join!(feeding, finish(child)).1
}

pub(crate) async fn run(cluster: &Cluster, arguments: &[&str]) -> Ran {
    feed(cluster, arguments, "").await
}

pub(crate) async fn feed(cluster: &Cluster, arguments: &[&str], input: &str) -> Ran {
    run_at(&cluster.bootstrap(), arguments, input).await
}

/// Prepares the lines under `id`, and returns the token.
pub(crate) async fn prepare(cluster: &Cluster, topic: &str, id: &str, lines: &str) -> String {
    let ran = feed(cluster, &["produce", topic, "--transactional-id", id, "--prepare"], lines).await.exits(0);
    ran.stdout.trim().to_owned()
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Asserts that standard error has these words.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is missing: {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A file that is removed when this is dropped.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn new(contents: impl AsRef<[u8]>) -> Self {
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(unique("input"));
        std::fs::write(&path, contents).unwrap();
        Self(path)
    }

    pub(crate) fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}
