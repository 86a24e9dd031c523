//! Values that must not be printed.

use std::fmt;

/// A value that takes part in comparisons, and never shows in `Debug`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret<T = String>(pub(crate) T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
