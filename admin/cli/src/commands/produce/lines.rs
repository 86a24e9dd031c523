//! The input, line by line, in bounded memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tokio::sync::mpsc;

use super::progress::Progress;
use crate::failure::{Exit, Failure, Result};

const CHUNK: usize = 64 << 10;

pub(super) struct Lines {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    buffer: Vec<u8>,
    /// Where the next line begins in the buffer.
    start: usize,
    /// Up to here the buffer has no line feed after `start`.
    searched: usize,
    /// Up to the end of the last line returned.
    progress: Progress,
    limit: usize,
}

impl Lines {
    /// Reads a file, or else standard input. A line of more than `limit` bytes is an error.
    pub(super) fn open(path: Option<&Path>, limit: usize) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(Self::new(io::stdin(), limit)) };
        Ok(Self::new(open_file(path)?, limit))
    }

    /// Goes on in a file of which this much has been read.
    pub(super) fn after(file: File, limit: usize, progress: Progress) -> Self {
        Self { progress, ..Self::new(file, limit) }
    }

    /// The length of the longest line that it returns.
    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress
    }

    /// Takes the line ending that the last line lacked, if it has come. `false` if anything else has.
    pub(super) async fn end_the_line(&mut self) -> Result<bool> {
        Ok(!self.progress.is_mid_line || self.next().await?.is_none_or(|(_, rest)| rest.is_empty()))
    }

    fn new(mut source: impl Read + Send + 'static, limit: usize) -> Self {
        let (sender, chunks) = mpsc::channel(4);
        // A read cannot be cancelled, so it has a thread that nothing waits for.
        std::thread::spawn(move || {
            loop {
                let mut chunk = vec![0; CHUNK];
                let read = match source.read(&mut chunk) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.inspect(|length| chunk.truncate(*length)),
                };
                let failed = read.is_err();
                if sender.blocking_send(read.map(|_| chunk)).is_err() || failed {
                    return;
                }
            }
        });
        Self { chunks, buffer: Vec::new(), start: 0, searched: 0, progress: Progress::default(), limit }
    }

    /// The next line and its number, without its LF or CRLF. Cancelling loses nothing.
    pub(super) async fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let bad = |number: u64, problem: String| Failure::new(Exit::BadInput, problem).at_line(number + 1);
        let (end, terminated) = loop {
            let found = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n');
            self.searched = found.map_or(self.buffer.len(), |index| self.searched + index);
            if self.searched - self.start > self.limit {
                let problem =
                    "it is too large for one record; max.request.size and the topic's max.message.bytes set the limit";
                return Err(bad(self.progress.lines, problem.to_owned()));
            }
            if found.is_some() {
                break (self.searched, true);
            }
            let Some(chunk) = self.chunks.recv().await else { break (self.searched, false) };
            let chunk = chunk.map_err(|error| bad(self.progress.lines, format!("cannot read it: {error}")))?;
            self.buffer.drain(..self.start);
            (self.searched, self.start) = (self.searched - self.start, 0);
            self.buffer.extend_from_slice(&chunk);
        };
        let mut line = &self.buffer[self.start..end];
        let raw = &self.buffer[self.start..end + usize::from(terminated)];
        self.start += raw.len();
        self.searched = self.start;
        if self.progress.lines == 0 {
            line = first_line(line, terminated).map_err(|problem| bad(0, problem.to_owned()))?;
        }
        if line.is_empty() && !terminated {
            return Ok(None);
        }
        self.progress.advance(raw);
        Ok(Some((self.progress.lines, line.strip_suffix(b"\r").unwrap_or(line))))
    }
}

pub(super) fn open_file(path: &Path) -> Result<File> {
    let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
    file.map_err(|error| Failure::new(Exit::BadInput, format!("cannot read {path:?}: {error}")))
}

/// Drops a byte order mark, and refuses the text formats whose lines would be split in the wrong places.
fn first_line(line: &[u8], terminated: bool) -> Result<&[u8], &'static str> {
    match line {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err("the input is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"),
        [0x1f, 0x8b, 8, ..] => Err("the input is compressed; pipe it through `gunzip`"),
        [head @ .., _] if !terminated && head.contains(&b'\r') => {
            Err("the input's lines end in CR alone; convert it with `tr '\\r' '\\n'`")
        }
        _ => Ok(line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(source: impl Read + Send + 'static) -> Result<Vec<String>> {
        let (mut lines, mut all) = (Lines::new(source, 3 * CHUNK), Vec::new());
        while let Some((_, line)) = lines.next().await? {
            all.push(String::from_utf8_lossy(line).into_owned());
        }
        Ok(all)
    }

    #[tokio::test]
    async fn lines_end_in_lf_or_crlf_wherever_the_reads_end() {
        let long = "x".repeat(2 * CHUNK);
        let source = "\u{feff}a\r".as_bytes().chain(io::Cursor::new(format!("\n\n{long}\n b\rc ")));
        assert_eq!(read(source).await.unwrap(), ["a", "", &long, " b\rc "]);
        assert_eq!(read("\u{feff}".as_bytes()).await.unwrap(), [""; 0]);
    }

    #[tokio::test]
    async fn an_endless_line_is_refused_by_its_number() {
        let failure = read(b"a\n".chain(io::repeat(b'x'))).await.unwrap_err();
        assert!(failure.message.starts_with("line 2: it is too large"), "{failure:?}");
    }

    #[tokio::test]
    async fn text_that_would_be_split_wrongly_is_refused() {
        assert!(read(&b"\xff\xfea\0\n\0"[..]).await.unwrap_err().message.contains("UTF-16"));
        assert!(read(&b"a\rb\r"[..]).await.unwrap_err().message.contains("CR alone"));
    }
}
