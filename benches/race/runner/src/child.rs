//! Runs one peer and measures it from outside.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use race_workload::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

/// Far beyond any step of a peer that works.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Measurement {
    /// User and system time, over all threads.
    pub cpu: Duration,
    pub wall: Duration,
    /// The most that was ever resident, warm-up included.
    pub peak_bytes: u64,
    pub records: usize,
    pub touched: u64,
    /// From each begin to the return of its commit, shortest first.
    pub latencies: Vec<Duration>,
}

/// Holds the runner's side of the conversation that [`race_workload`] describes.
pub async fn measure(command: &mut Command) -> Result<Measurement> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let pid = child.id().ok_or("the peer has no process id")?;
    let mut input = child.stdin.take().ok_or("the peer has no input")?;
    let mut output = BufReader::new(child.stdout.take().ok_or("the peer has no output")?).lines();

    expect(&mut output, "ready").await?;
    let (cpu_before, started) = (cpu_time(pid)?, Instant::now());
    input.write_all(b"go\n").await?;
    let tally = expect(&mut output, "done ").await?;
    let (wall, cpu, peak_bytes) = (started.elapsed(), cpu_time(pid)? - cpu_before, peak_bytes(pid)?);

    let (records, touched) = tally.split_once(' ').ok_or("the peer's tally is not two numbers")?;
    let mut latencies = Vec::new();
    for micros in expect(&mut output, "").await?.split_whitespace() {
        latencies.push(Duration::from_micros(micros.parse()?));
    }
    latencies.sort();

    drop(input);
    let status = tokio::time::timeout(PATIENCE, child.wait()).await.map_err(|_| "the peer did not exit")??;
    if !status.success() {
        return Err(format!("the peer ended with {status}").into());
    }
    Ok(Measurement { cpu, wall, peak_bytes, records: records.parse()?, touched: touched.parse()?, latencies })
}

async fn expect(output: &mut Lines<BufReader<ChildStdout>>, start: &str) -> Result<String> {
    let line = tokio::time::timeout(PATIENCE, output.next_line()).await;
    let line = line.map_err(|_| format!("the peer was silent for {PATIENCE:?}"))??.ok_or("the peer ended early")?;
    Ok(line.strip_prefix(start).ok_or_else(|| format!("the peer said {line:?}, and not {start:?}"))?.to_owned())
}

/// `/proc` counts in ticks of 10 ms, which is too coarse for a short run.
fn cpu_time(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the call only writes to `clock`.
    let error = unsafe { libc::clock_getcpuclockid(pid.try_into()?, &mut clock) };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error).into());
    }
    // SAFETY: the call only writes to `time`.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return Err(io::Error::last_os_error().into());
    }
    Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
}

fn peak_bytes(pid: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kibibytes.ok_or("the kernel does not report the peer's peak memory")?.trim().parse::<u64>()? << 10)
}
