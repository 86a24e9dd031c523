//! The process of one broker or of ZooKeeper, across restarts.

use std::fs;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Mutex;

use tokio::time::{Instant, sleep};

use super::settings::Settings;
use crate::Frozen;
use crate::jvm::{self, Jvm, Scratch};
use crate::wait::{PATIENCE, POLL_INTERVAL, off_thread};

#[derive(Debug)]
pub(super) struct Server {
    name: String,
    directory: PathBuf,
    running: Mutex<Option<Running>>,
}

impl Server {
    pub(super) fn new(name: String, scratch: &Scratch) -> Self {
        let directory = scratch.path().join(&name);
        fs::create_dir(&directory).unwrap_or_else(|error| panic!("cannot create {}: {error}", directory.display()));
        Self { name, directory, running: Mutex::new(None) }
    }

    pub(super) fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    pub(super) fn erase_data(&self) {
        fs::remove_dir_all(self.data()).unwrap_or_else(|error| panic!("cannot erase {}: {error}", self.name));
    }

    pub(super) fn log(&self) -> PathBuf {
        self.directory.join("server.log")
    }

    pub(super) fn properties(&self) -> PathBuf {
        self.directory.join("server.properties")
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.running.lock().unwrap().as_ref().map(|running| running.java.id())
    }

    pub(super) fn is_serving(&self) -> bool {
        self.running.lock().unwrap().as_ref().is_some_and(|running| running.started && running.frozen.is_none())
    }

    /// Runs `class`, after the storage tool if `format` gives it arguments.
    pub(super) fn launch(&self, jvm: &Jvm, scratch: &Scratch, class: &str, settings: &Settings, format: &[String]) {
        assert!(self.pid().is_none(), "{} is already running", self.name);
        let text: String = settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        fs::write(self.properties(), text).unwrap_or_else(|error| panic!("cannot configure {}: {error}", self.name));
        let mut command = jvm.command("Launcher", &self.log());
        command.arg(class).arg(self.properties()).args(format).stdout(scratch.holder());
        *self.running.lock().unwrap() = Some(Running { java: jvm::spawn(&mut command), started: false, frozen: None });
    }

    /// Waits until the log has one of the lines that mean the start is over.
    pub(super) async fn started(&self, signs: &[&str]) -> Result<(), String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let ended = self.with_running(|running| running.java.try_wait().expect("the JVM is our child"));
            let log = jvm::read_log(&self.log());
            let failure = match ended {
                Some(status) => format!("ended with {status}"),
                None if signs.iter().any(|sign| log.contains(sign)) => {
                    self.with_running(|running| running.started = true);
                    return Ok(());
                }
                None if Instant::now() > deadline => format!("did not start in {PATIENCE:?}"),
                None => {
                    sleep(POLL_INTERVAL * 3).await;
                    continue;
                }
            };
            return Err(format!("{} {failure}; its log ends:\n{}", self.name, jvm::tail(&self.log())));
        }
    }

    pub(super) fn lost_its_port(&self) -> bool {
        jvm::read_log(&self.log()).contains("Address already in use")
    }

    pub(super) async fn kill(&self) {
        let running = self.running.lock().unwrap().take();
        if let Some(running) = running {
            off_thread(|| running.kill()).await;
        }
    }

    pub(super) async fn freeze(&self) {
        let pid = self.with_running(|running| running.java.id());
        let frozen = off_thread(move || Frozen::new(pid)).await;
        self.with_running(|running| running.frozen = Some(frozen));
    }

    pub(super) async fn thaw(&self) {
        let frozen = self.with_running(|running| running.frozen.take());
        let frozen = frozen.unwrap_or_else(|| panic!("{} is not frozen", self.name));
        off_thread(move || drop(frozen)).await;
    }

    fn with_running<T>(&self, work: impl FnOnce(&mut Running) -> T) -> T {
        let outcome = self.running.lock().unwrap().as_mut().map(work);
        outcome.unwrap_or_else(|| panic!("{} is not running", self.name))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(running) = self.running.get_mut()
            && let Some(mut running) = running.take()
        {
            running.java.kill().ok();
            std::thread::spawn(|| running.kill());
        }
    }
}

#[derive(Debug)]
struct Running {
    java: Child,
    started: bool,
    frozen: Option<Frozen>,
}

impl Running {
    /// The JVM is reaped last, so that its id is not reused while it may still be sent SIGCONT.
    fn kill(mut self) {
        self.java.kill().ok();
        drop(self.frozen);
        self.java.wait().ok();
    }
}
