//! From text to numbers, durations and choices. The text is already trimmed.

use std::time::Duration;

use crate::runtime::bounded;

/// What a refused value should have been, as the words that follow "expected".
pub(super) type Expected = String;

pub(super) fn millis(text: &str) -> Result<Duration, Expected> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    let number = number.ok_or("a number of milliseconds, 0 or more")?;
    Ok(bounded(Duration::from_micros((number * 1000.0).round() as u64)))
}

pub(super) fn positive_millis(text: &str) -> Result<Duration, Expected> {
    let duration = millis(text).ok().filter(|duration| duration.as_millis() > 0);
    Ok(duration.ok_or("a number of milliseconds, 1 or more")?)
}

/// librdkafka writes "no limit" as 0 or -1, and Java as -1.
pub(super) fn millis_or_unlimited(text: &str) -> Result<Duration, Expected> {
    if text == "-1" || millis(text) == Ok(Duration::ZERO) {
        return Ok(bounded(Duration::MAX));
    }
    positive_millis(text).map_err(|_| "a number of milliseconds, or 0 or -1 for no limit".to_owned())
}

pub(super) fn bytes(text: &str, least: u64) -> Result<usize, Expected> {
    let number = text.parse::<u64>().ok().filter(|number| *number >= least);
    let number = number.ok_or_else(|| format!("a whole number of bytes, {least} or more"))?;
    Ok(number.min(isize::MAX as u64) as usize)
}

pub(super) fn kibibytes(text: &str) -> Result<usize, Expected> {
    let number = bytes(text, 1).map_err(|_| "a whole number of kibibytes, 1 or more")?;
    Ok(number.saturating_mul(1024).min(isize::MAX as usize))
}

pub(super) fn switch(text: &str) -> Result<bool, Expected> {
    choice(text, &[(&["true", "t", "1", "yes", "on"], true), (&["false", "f", "0", "no", "off"], false)])
}

/// One of several words, in any letter case. An error lists the first spelling of each.
pub(super) fn choice<T: Clone>(text: &str, choices: &[(&[&str], T)]) -> Result<T, Expected> {
    let found = choices.iter().find(|(words, _)| words.iter().any(|word| word.eq_ignore_ascii_case(text)));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(words, _)| words[0]).collect();
        format!("one of {}", words.join(", "))
    })
}

/// A name as the protocol carries it. An empty one unsets the key.
pub(super) fn name(text: &str) -> Result<Option<String>, Expected> {
    if text.len() > i16::MAX as usize {
        return Err("at most 32,767 bytes".to_owned());
    }
    Ok(Some(text.to_owned()).filter(|text| !text.is_empty()))
}

/// A refused value, without what may be a secret: a setting that was joined to it by mistake, or a login in an address.
pub(super) fn shown(text: &str) -> String {
    if text.contains('@') {
        return "…@…".to_owned();
    }
    let kept: String = text.chars().take_while(|c| *c != '=').take(100).collect();
    if kept.len() < text.len() { kept + "…" } else { kept }
}
