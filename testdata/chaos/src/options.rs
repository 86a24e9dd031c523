//! The command line.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) const USAGE: &str = "\
usage: fencepost-chaos [OPTION VALUE]...

  --seconds N    deal rounds of faults for this long, and one round at least (default: 600)
  --protocol P   v1, v2, or both, which changes transaction.version under load (default: v2)
  --seed N       chooses the faults and the work, though not their timing (default: from the clock)
  --logs DIR     keep the log of every client and broker there";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocols {
    V1,
    V2,
    Both,
}

#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) duration: Duration,
    pub(crate) protocols: Protocols,
    pub(crate) seed: u64,
    pub(crate) logs: Option<PathBuf>,
}

impl Options {
    pub(crate) fn parse(arguments: &[&str]) -> Result<Self, String> {
        let seed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut options = Self { duration: Duration::from_secs(600), protocols: Protocols::V2, seed, logs: None };
        for pair in arguments.chunks(2) {
            let number = |text: &str| text.parse().map_err(|_| format!("{} takes a number, not {text:?}", pair[0]));
            match *pair {
                ["--seconds", seconds] => options.duration = Duration::from_secs(number(seconds)?),
                ["--seed", seed] => options.seed = number(seed)?,
                ["--protocol", "v1"] => options.protocols = Protocols::V1,
                ["--protocol", "v2"] => options.protocols = Protocols::V2,
                ["--protocol", "both"] => options.protocols = Protocols::Both,
                ["--logs", directory] => options.logs = Some(directory.into()),
                _ => return Err(format!("{:?} is not an option with its value", pair.join(" "))),
            }
        }
        if let Some(logs) = &options.logs {
            std::fs::create_dir_all(logs).map_err(|error| format!("cannot create {}: {error}", logs.display()))?;
        }
        Ok(options)
    }
}
