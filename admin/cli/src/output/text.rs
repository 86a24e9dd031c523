//! Names, commands, counts and times, as they are shown.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

/// Whether a character can steer a terminal, or turn the text around it.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|character| if steers(character) { escape(character) } else { character.into() }).collect()
}

pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    escaping(text, |character| character.escape_default().to_string())
}

/// The same compact JSON. Its writer escapes only the controls below U+0020.
pub(crate) fn harmless_json(json: &str) -> Cow<'_, str> {
    escaping(json, |character| format!("\\u{:04x}", u32::from(character)))
}

/// One word for a POSIX shell.
pub(crate) fn quoted(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,@+%".contains(c)) {
        return word.into();
    }
    if !word.contains(steers) {
        return format!("'{}'", word.replace('\'', r"'\''")).into();
    }
    let octal = |character: char| character.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect();
    format!("$'{}'", escaping(&word.replace('\\', r"\\").replace('\'', r"\'"), octal)).into()
}

/// A flag and its value as arguments. A value that looks like a flag is joined to it.
pub(crate) fn flag(name: &str, value: &str) -> Vec<String> {
    if value.starts_with('-') { vec![format!("{name}={value}")] } else { vec![name.to_owned(), value.to_owned()] }
}

pub(crate) fn command_line(arguments: &[String]) -> String {
    arguments.iter().fold("fencepost".to_owned(), |line, argument| line + " " + &quoted(argument))
}

/// A paragraph, escaped and indented, in lines that fit 80 columns where its words allow.
pub(crate) fn wrapped(paragraph: &str, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in harmless(paragraph).split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < 80) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("{:indent$}{word}", "")),
        }
    }
    lines.join("\n")
}

/// Ordered partitions, such as `orders[0-2,7] refunds[1]`.
pub(crate) fn partitions<'a>(partitions: impl Iterator<Item = (&'a str, i32)>) -> String {
    let run = |run: &[(&str, i32)]| match run {
        [(_, first), .., (_, last)] => format!("{first}-{last}"),
        _ => run[0].1.to_string(),
    };
    let topic = |all: &[(&str, i32)]| {
        let runs: Vec<_> = all.chunk_by(|a, b| a.1.checked_add(1) == Some(b.1)).map(run).collect();
        format!("{}[{}]", all[0].0, runs.join(","))
    };
    let topics: Vec<_> = partitions.collect::<Vec<_>>().chunk_by(|a, b| a.0 == b.0).map(topic).collect();
    if topics.is_empty() { "-".to_owned() } else { topics.join(" ") }
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub(crate) fn epoch_millis(time: SystemTime) -> Option<u64> {
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The two largest units, such as `14m 59s`.
pub(crate) fn duration(duration: Duration) -> String {
    let whole = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(whole).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A time in UTC, and how far off it is.
pub(crate) fn moment(time: SystemTime) -> String {
    // RFC 3339 has four digits for the year.
    if !time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.as_secs() < 253_402_300_800) {
        return "an impossible time".to_owned();
    }
    let distance = match time.elapsed() {
        Ok(since) => format!("{} ago", duration(since)),
        Err(until) => format!("in {}", duration(until.duration())),
    };
    format!("{} ({distance})", humantime::format_rfc3339_seconds(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_reaches_the_program_unchanged() {
        for word in ["plain-1", "", "two words", "it's $HOME `x` *", "a\\b\n'\u{1b}[2J7\u{202e}é"] {
            assert!(!quoted(word).contains(steers));
            let script = format!("printf '<%s>' {}", quoted(word));
            let shell = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(shell.stdout).unwrap(), format!("<{word}>"));
        }
    }

    #[test]
    fn partitions_are_listed_in_runs() {
        assert_eq!(partitions([("a", 0), ("a", 1), ("a", 2), ("a", 7), ("b", 8)].into_iter()), "a[0-2,7] b[8]");
    }

    #[test]
    fn durations_read_as_people_say_them() {
        let said = [250, 59_999, 899_400, 7_384_000].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(said, ["250ms", "59s", "14m 59s", "2h 3m"]);
    }
}
