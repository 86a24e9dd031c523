//! Java processes that cannot outlive the test process.
//!
//! Each halts at the end of its standard input, which the kernel brings about however its parent dies.

mod cache;
mod scratch;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub(crate) use scratch::Scratch;

use crate::Flavor;
use crate::wait::off_thread;

/// Fetches the jars of every [`Flavor`] and builds the Java classes, so that no test has to.
pub async fn fill_cache() {
    for flavor in Flavor::ALL {
        Jvm::new(flavor, false).await;
    }
}

/// How to run Java with one Kafka release.
#[derive(Debug)]
pub(crate) struct Jvm {
    classpath: String,
    full_speed: bool,
}

impl Jvm {
    pub(crate) async fn new(flavor: Flavor, full_speed: bool) -> Self {
        Self { classpath: off_thread(move || cache::classpath(flavor.version())).await, full_speed }
    }

    /// A command that runs `class` with its input piped and its log in `log`, beside which it keeps temporary files.
    pub(crate) fn command(&self, class: &str, log: &Path) -> Command {
        let tuning: &[&str] = if self.full_speed {
            &["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]
        } else {
            &["-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        };
        let directory = log.parent().expect("a log is in a directory");
        let log = File::create(log).unwrap_or_else(|error| panic!("cannot create {}: {error}", log.display()));
        let mut command = Command::new("java");
        command
            .args(tuning)
            .args(["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote", "-XX:-UsePerfData"])
            .args(["-XX:+DisplayVMOutputToStderr", "-Xlog:disable", "-Djava.net.preferIPv4Stack=true"])
            .arg("-Dorg.slf4j.simpleLogger.showDateTime=true")
            .arg("-Dzookeeper.4lw.commands.whitelist=dump")
            .arg(format!("-Djava.io.tmpdir={}", directory.display()))
            .args(["-cp", &self.classpath, class])
            .current_dir(directory)
            .stdin(Stdio::piped())
            .stderr(log)
            // Ctrl-C would start an orderly shutdown, which can hang; the end of the input follows it anyway.
            .process_group(0);
        command
    }
}

pub(crate) fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot run `java`: {error}; the tests need JDK 17 or later"))
}

/// The last lines of a log, for the message of a panic.
pub(crate) fn tail(log: &Path) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('\t')).collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}

pub(crate) fn read_log(log: &Path) -> String {
    fs::read(log).map_or_else(|error| format!("no log: {error}"), |text| String::from_utf8_lossy(&text).into_owned())
}
