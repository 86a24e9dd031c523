//! A result for each item of a call.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::{slice, vec};

use fencepost_client::Result;
use fencepost_client::seam::Compose;
use fencepost_client::seam::request::left_out;

/// What became of each item of a call, in the order that they were first named.
#[derive(Clone, Debug)]
#[must_use = "some items may have failed; call `all`, or look at each"]
pub struct Results<K, T>(Vec<(K, Result<T>)>);

/// Each item once, in the order given.
pub(crate) fn distinct<K: Ord + Clone>(items: impl IntoIterator<Item = K>) -> Vec<K> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

pub(crate) fn distinct_names(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    distinct(names.into_iter().map(|name| name.as_ref().to_owned()))
}

impl<K: Ord, T> Results<K, T> {
    /// Puts answers in the order of `items`. `operation` names an item's work in its error.
    pub(crate) fn ordered(
        items: Vec<K>,
        mut answers: BTreeMap<K, Result<T>>,
        operation: impl Fn(&K) -> String,
    ) -> Self {
        let result = |item| {
            let answer = answers.remove(&item).unwrap_or_else(|| Err(left_out()));
            let answer = answer.map_err(|error| error.during(operation(&item)));
            (item, answer)
        };
        Self(items.into_iter().map(result).collect())
    }
}

impl<K, T> Results<K, T> {
    pub(crate) fn new(items: Vec<(K, Result<T>)>) -> Self {
        Self(items)
    }

    /// Every value, or else the first error, which names its item. The other items may still have taken effect.
    pub fn all(self) -> Result<Vec<T>> {
        self.0.into_iter().map(|(_, result)| result).collect()
    }

    /// The result of one item.
    pub fn get<Q: PartialEq + ?Sized>(&self, item: &Q) -> Option<&Result<T>>
    where
        K: Borrow<Q>,
    {
        self.0.iter().find(|(key, _)| key.borrow() == item).map(|(_, result)| result)
    }

    /// Each item with its result.
    pub fn iter(&self) -> slice::Iter<'_, (K, Result<T>)> {
        self.0.iter()
    }
}

impl<K, T> IntoIterator for Results<K, T> {
    type Item = (K, Result<T>);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, K, T> IntoIterator for &'a Results<K, T> {
    type Item = &'a (K, Result<T>);
    type IntoIter = slice::Iter<'a, (K, Result<T>)>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
