//! A key that does not do what its writer may expect.

use std::fmt;

/// A key of a [`Config`](super::Config) that is unknown, or that has no effect here. It never holds the key's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigWarning {
    key: String,
    nearest: Option<&'static str>,
    reason: Option<&'static str>,
    /// Where a file has the key, if too little of it is shown to find it by.
    line: Option<usize>,
}

impl ConfigWarning {
    pub(super) fn unknown(key: &str, nearest: Option<&'static str>, line: Option<usize>) -> Self {
        // A stray line of a file reads as a key, and may be part of a secret.
        let named = nearest.is_some() || key.contains('.') && !key.contains(char::is_uppercase);
        let key = if named { shown_key(key) } else { key.chars().take(2).chain(['…']).collect() };
        Self { line: line.filter(|_| key.ends_with('…')), key, nearest, reason: None }
    }

    pub(super) fn without_effect(key: &'static str, reason: &'static str) -> Self {
        Self { key: key.to_owned(), nearest: None, reason: Some(reason), line: None }
    }

    /// The key. One that does not look like the name of a setting is cut short, because it may be part of a secret.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// For an unknown key, the known one that it most resembles, if any is close.
    pub fn nearest(&self) -> Option<&str> {
        self.nearest
    }

    /// Why a known key has no effect here, or only part of it. It is `None` for an unknown key.
    pub fn reason(&self) -> Option<&str> {
        self.reason
    }
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        match (self.reason, self.nearest) {
            (Some(reason), _) => write!(f, "{} is not honoured: {reason}", self.key),
            (None, Some(nearest)) => write!(f, "unknown key {:?} is ignored; did you mean {nearest}?", self.key),
            (None, None) => write!(f, "unknown key {:?} is ignored", self.key),
        }
    }
}

/// The part of a key that is a name. What follows may be a value that was joined to it by mistake.
pub(super) fn shown_key(key: &str) -> String {
    let name: String = key.chars().take_while(|c| c.is_alphanumeric() || "._-".contains(*c)).take(100).collect();
    if name.len() < key.len() { name + "…" } else { name }
}
