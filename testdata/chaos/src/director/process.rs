//! One client process.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use fencepost_harness::Frozen;

use super::Run;

const SIGKILL: i32 = 9;

/// Dropping it kills the process. Without a director, a client ends at its next request.
pub(super) struct Process {
    run: Arc<Run>,
    name: String,
    child: Child,
    server: Option<JoinHandle<()>>,
    frozen: Option<Frozen>,
}

impl Process {
    pub(super) fn start(run: &Arc<Run>, role: &str, seed: u64) -> Self {
        let name = format!("{role}-at-{:06}", run.started.elapsed().as_millis());
        let log = run.options.logs.as_ref().map(|logs| File::create(logs.join(format!("{name}.log"))));
        let mut child = Command::new(std::env::current_exe().expect("this program has a path"))
            .args(["client", role, &run.cluster.bootstrap(), &seed.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.map_or_else(Stdio::null, |log| log.expect("a log can be created").into()))
            .spawn()
            .expect("this program can be started again");

        let (mut answers, requests) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (ledger, client) = (run.ledger.clone(), name.clone());
        let server = thread::spawn(move || {
            let (mut requests, mut request) = (BufReader::new(requests), String::new());
            // A kill can cut the last line short.
            while requests.read_line(&mut request).is_ok() && request.ends_with('\n') {
                let answer = ledger.lock().expect("nobody panicked").answer(&client, &request) + "\n";
                answers.write_all(answer.as_bytes()).ok();
                request.clear();
            }
        });
        Self { run: run.clone(), name, child, server: Some(server), frozen: None }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn has_ended(&self) -> bool {
        self.server.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(super) fn freeze(&mut self) {
        self.frozen = Some(Frozen::new(self.child.id()));
    }

    pub(super) fn thaw(&mut self) {
        self.frozen = None;
    }
}

impl Drop for Process {
    /// The client is reaped last, so that its id is not reused while it may still be sent SIGCONT.
    fn drop(&mut self) {
        self.child.kill().ok();
        self.thaw();
        let status = self.child.wait().expect("the client is our child");
        let served = self.server.take().is_none_or(|server| server.join().is_ok());
        if served && !status.success() && status.signal() != Some(SIGKILL) {
            self.run.ledger().history.fault(format!("{} ended with {status}", self.name));
        }
    }
}
