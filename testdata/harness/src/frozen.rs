//! Stopping a process for a while.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Keeps a process stopped by SIGSTOP. Drop it to let the process go on, and before the process is reaped.
///
/// A stopped process cannot notice that its parent is gone, so the shell that stops it wakes it when its own input ends.
#[derive(Debug)]
pub struct Frozen {
    shell: Child,
}

impl Frozen {
    /// Blocks until the signal is sent.
    pub fn new(pid: u32) -> Self {
        let shell = Command::new("sh")
            .args(["-c", r#"kill -STOP "$0" && echo; read -r _; kill -CONT "$0""#, &pid.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        let mut frozen = Self { shell: shell.expect("`sh` runs") };
        let mut said = frozen.shell.stdout.take().expect("the output is piped");
        said.read_exact(&mut [0]).expect("the shell stops the process");
        frozen
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.shell.wait().ok();
    }
}
