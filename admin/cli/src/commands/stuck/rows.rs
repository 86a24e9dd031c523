//! Gathering findings into rows, so that two hundred writers of one job do not bury the one that hangs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fencepost::{Blocker, Verdict};

use super::advice::open_for;

/// How many like ids it takes to share a row.
const FOLD_FROM: usize = 3;

/// Findings of one verdict: one of them, or for `open` those of one id or of several like ids. It is never empty.
#[derive(Debug)]
pub(super) struct Row<'a> {
    pub(super) blockers: Vec<&'a Blocker>,
    /// What its ids have in common, if it has several.
    pub(super) likeness: Option<String>,
}

impl Row<'_> {
    pub(super) fn ids(&self) -> BTreeSet<&str> {
        self.blockers.iter().filter_map(|blocker| blocker.transactional_id()).collect()
    }
}

/// The rows, with the verdicts that can be repaired first and the oldest `open` ones before the others.
pub(super) fn gather<'a>(blockers: &[&'a Blocker], fold: bool) -> Vec<Row<'a>> {
    let (mut rows, mut families) = (Vec::new(), BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
    for &blocker in blockers {
        match blocker.transactional_id().filter(|_| blocker.verdict() == Verdict::Open) {
            Some(id) => families.entry(likeness(id)).or_default().entry(id).or_default().push(blocker),
            None => rows.push(Row { blockers: vec![blocker], likeness: None }),
        }
    }
    for (likeness, ids) in families {
        if fold && ids.len() >= FOLD_FROM {
            rows.push(Row { blockers: ids.into_values().flatten().collect(), likeness: Some(likeness) });
        } else {
            rows.extend(ids.into_values().map(|blockers| Row { blockers, likeness: None }));
        }
    }
    rows.iter_mut().for_each(|row| row.blockers.sort_by_cached_key(|blocker| Reverse(open_for(blocker))));
    rows.sort_by_cached_key(|row| (row.blockers[0].verdict(), Reverse(open_for(row.blockers[0]))));
    rows
}

/// The id with `*` for each number, and for each hexadecimal word that has a digit, as the parts of a UUID do.
fn likeness(id: &str) -> String {
    let mut likeness = String::new();
    for piece in id.split_inclusive(|character: char| !character.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
        let is_hex =
            word.bytes().all(|byte| byte.is_ascii_hexdigit()) && word.bytes().any(|byte| byte.is_ascii_digit());
        for (index, character) in piece.char_indices() {
            if !(character.is_ascii_digit() || is_hex && index < word.len()) {
                likeness.push(character);
            } else if !likeness.ends_with('*') {
                likeness.push('*');
            }
        }
    }
    likeness
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_alike_when_only_their_numbers_differ() {
        let ids = ["sink-12-0", "worker7.é", "app-3f2a9c1e-0_1", "cafe-eu", ""];
        assert_eq!(ids.map(likeness), ["sink-*-*", "worker*.é", "app-*-*_*", "cafe-eu", ""]);
    }
}
