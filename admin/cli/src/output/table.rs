//! Aligned columns.

use std::fmt;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{STRONG, text};

/// Rows under a heading. Every cell is escaped, so it may hold what a cluster said.
#[derive(Debug)]
pub(crate) struct Table<const COLUMNS: usize>(Vec<(Style, [String; COLUMNS])>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(heading: [&str; COLUMNS]) -> Self {
        Self(vec![(STRONG, heading.map(str::to_owned))])
    }

    pub(crate) fn row(&mut self, style: Style, cells: [&dyn fmt::Display; COLUMNS]) {
        self.0.push((style, cells.map(|cell| text::harmless(&cell.to_string()).into_owned())));
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] =
            std::array::from_fn(|column| self.0.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0));
        for (index, (style, cells)) in self.0.iter().enumerate() {
            let pad = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.width() + 2);
            let line: String = cells.iter().zip(widths).map(pad).collect();
            write!(f, "{}{style}{}{style:#}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}
