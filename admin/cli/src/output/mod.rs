//! Results go to standard output, and everything else to standard error.

mod progress;
mod table;
pub(crate) mod text;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;

pub(crate) use progress::while_showing;
pub(crate) use table::Table;

use crate::failure::{Exit, Failure, Result};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const STRONG: Style = Style::new().bold();

/// Standard output. A failed write never stops a command halfway, and never hides the exit code of its outcome.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) json: bool,
    /// Whether what is printed reports a change. A script would make that change again after exit code 1, so a report
    /// that cannot be written goes to standard error, and the exit code stays that of the change.
    reports_a_change: Cell<bool>,
    used: Cell<bool>,
    error: RefCell<Option<io::Error>>,
}

impl Output {
    pub(crate) fn new(json: bool, reports_a_change: bool) -> Self {
        Self { json, reports_a_change: Cell::new(reports_a_change), used: Cell::new(false), error: RefCell::new(None) }
    }

    /// Says that what is printed from now on is itself the command's product, so that a failed write is a failure.
    pub(crate) fn must_arrive(&self) {
        self.reports_a_change.set(false);
    }

    /// Prints a command's result in the form that was asked for.
    pub(crate) fn result(&self, for_people: impl Display, document: &Value) {
        self.prose(for_people);
        self.document_if_none(document);
    }

    /// Prints a line, unless JSON was asked for. Styles are dropped where they are not wanted.
    pub(crate) fn prose(&self, line: impl Display) {
        if !self.json {
            self.note_result(writeln!(anstream::stdout(), "{line}"), || line.to_string());
        }
    }

    /// Prints the one JSON document, if JSON was asked for and nothing is printed yet.
    pub(crate) fn document_if_none(&self, document: &Value) {
        if !self.used.get() {
            self.document(document);
        }
    }

    /// Prints a JSON document on a line of its own, if JSON was asked for.
    pub(crate) fn document(&self, document: &Value) {
        if self.json {
            self.raw(format!("{}\n", text::harmless_json(&document.to_string())).as_bytes());
        }
    }

    pub(crate) fn raw(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
        self.note_result(written, || String::from_utf8_lossy(bytes).trim_end().to_owned());
    }

    /// Whether something that was printed did not arrive.
    pub(crate) fn is_broken(&self) -> bool {
        self.error.borrow().is_some()
    }

    /// Fails if a write did, except to a pipe whose reader has seen enough, or of the report of a change.
    pub(crate) fn check(&self) -> Result {
        match &*self.error.borrow() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe && !self.reports_a_change.get() => {
                Err(Failure::new(Exit::Failed, format!("cannot write to standard output: {error}")))
            }
            _ => Ok(()),
        }
    }

    fn note_result(&self, written: io::Result<()>, text: impl FnOnce() -> String) {
        self.used.set(true);
        let Err(error) = written else { return };
        if self.reports_a_change.get() && error.kind() != io::ErrorKind::BrokenPipe {
            warn(format_args!("cannot write to standard output: {error}; this was the result:"));
            note(text());
        }
        self.error.borrow_mut().get_or_insert(error);
    }
}

/// Prints a line on standard error. If that fails there is nowhere left to say so.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub(crate) fn warn(warning: impl Display) {
    note(format_args!("{DOUBTFUL}warning:{DOUBTFUL:#} {}", text::harmless(&warning.to_string())));
}

pub(crate) fn report(failure: &Failure) {
    let mut lines = failure.message.lines().map(str::trim_start);
    note(format_args!("{BAD}error:{BAD:#} {}", text::harmless(lines.next().unwrap_or_default())));
    for line in lines.chain(failure.hints.iter().map(String::as_str)) {
        note(format_args!("  {}", text::harmless(line)));
    }
}
