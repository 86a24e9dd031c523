//! Values that must not be printed.

use std::fmt;

/// A value that takes part in comparisons, and never shows in `Debug`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret<T = String>(pub(crate) T);

/// What to add to a refusal of these passwords, if quotes around one may be the cause.
pub(super) fn quotes_hint<'a>(values: impl IntoIterator<Item = &'a str>) -> &'static str {
    let quoted = |value: &str| ['"', '\''].into_iter().any(|quote| value.starts_with(quote) && value.ends_with(quote));
    if values.into_iter().any(quoted) { "; quotes around a password count as part of it" } else { "" }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
