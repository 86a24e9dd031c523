//! A temporary directory that is removed however the test process ends.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A shell removes the directory at the end of a pipe, which comes once this value and every holder are gone.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    pipe: PipeWriter,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let path = std::env::temp_dir().join(crate::unique("fencepost"));
        Self::create(&path).unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()))
    }

    fn create(path: &Path) -> io::Result<Self> {
        std::fs::create_dir(path)?;
        let (end, pipe) = io::pipe()?;
        let mut janitor = Command::new("sh")
            .args(["-c", r#"cat; rm -rf -- "$0""#])
            .arg(path)
            .stdin(end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        std::thread::spawn(move || janitor.wait());
        Ok(Self { path: path.to_owned(), pipe })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// An output stream for a child, which keeps the directory for as long as the child lives.
    pub(crate) fn holder(&self) -> Stdio {
        self.pipe.try_clone().expect("a file descriptor is free").into()
    }
}
