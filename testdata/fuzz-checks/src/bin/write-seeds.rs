//! Writes each target's seeds into a directory of its name, under the one given.

use std::path::PathBuf;
use std::{env, fs, io};

use fencepost_fuzz_checks::{TARGETS, seeds};

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: write-seeds DIRECTORY"))?);
    for (target, _, _) in TARGETS {
        fs::create_dir_all(root.join(target))?;
        for (index, seed) in seeds(target).iter().enumerate() {
            fs::write(root.join(target).join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}
