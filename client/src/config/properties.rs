//! Java's `.properties` syntax, in the encodings that editors save.

use snafu::{OptionExt, Snafu, ensure};

pub(super) const MAX_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 2_000;
const BLANK: [char; 4] = [' ', '\t', '\u{c}', '\u{a0}'];

/// One setting. It has no `Debug`, because its value may be a secret.
pub(super) struct Entry {
    /// Where it begins, counted from 1.
    pub(super) line: usize,
    pub(super) key: String,
    pub(super) value: String,
}

#[derive(Debug, Snafu)]
pub(super) enum Unreadable {
    #[snafu(display("it is over 1 MiB, the limit for a properties file"))]
    TooLarge,
    #[snafu(display("it has over 2,000 settings, the limit for a properties file"))]
    TooMany,
    #[snafu(display("it is not text in UTF-8, Latin-1 or UTF-16; expected lines of KEY=VALUE"))]
    NotText,
    #[snafu(display(
        "line {line} has a \\u that four hex digits of a character do not follow; write a backslash as \\\\"
    ))]
    Escape { line: usize },
}

pub(super) fn parse(document: &[u8]) -> Result<Vec<Entry>, Unreadable> {
    ensure!(document.len() <= MAX_BYTES, TooLargeSnafu);
    let text = decode(document).filter(|text| !text.contains('\0')).context(NotTextSnafu)?;
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}').replace("\r\n", "\n");
    // Files that were joined have a byte order mark in the middle too.
    let unindented = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim_start_matches(BLANK));
    let mut lines = (1_usize..).zip(unindented);
    let mut entries = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut part) = (String::new(), first);
        while let Some(head) = continued(part) {
            whole.push_str(head);
            part = lines.next().map_or("", |(_, next)| next);
        }
        whole.push_str(part);
        if whole.is_empty() {
            continue;
        }
        ensure!(entries.len() < MAX_ENTRIES, TooManySnafu);
        let (key, value) = split(&whole);
        let (key, value) = unescape(key).zip(unescape(value)).context(EscapeSnafu { line })?;
        entries.push(Entry { line, key, value });
    }
    Ok(entries)
}

fn decode(document: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match document.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok(),
        _ => None,
    };
    match document {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => {
            let document = document.strip_prefix(b"\xef\xbb\xbf").unwrap_or(document);
            let latin1 = |_| document.iter().copied().map(char::from).collect();
            Some(str::from_utf8(document).map_or_else(latin1, str::to_owned))
        }
    }
}

/// The line without its last backslash, if that one is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|character| {
        let ends = !escaped && (character == '=' || character == ':' || BLANK.contains(&character));
        escaped = !escaped && character == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANK);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANK))
}

/// Works in UTF-16, because a character above U+FFFF is written as two escapes.
fn unescape(text: &str) -> Option<String> {
    let (mut units, mut characters) = (Vec::new(), text.chars());
    while let Some(character) = characters.next() {
        let character = match (character == '\\').then(|| characters.next()).flatten() {
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + characters.next()?.to_digit(16)?))?;
                units.push(unit as u16);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\u{c}',
            escaped => escaped.unwrap_or(character),
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(document: impl AsRef<[u8]>) -> Vec<String> {
        let entries = parse(document.as_ref()).unwrap();
        entries.iter().map(|entry| format!("{} {}→{}", entry.line, entry.key, entry.value)).collect()
    }

    fn refusal(document: impl AsRef<[u8]>) -> String {
        parse(document.as_ref()).err().expect("a refusal").to_string()
    }

    #[test]
    fn keys_end_at_an_equals_sign_a_colon_or_a_blank() {
        let entries = read("a=1\n b : 2\nc\t3\nd\ne = = 5\nf\\=\\ g=h:i");
        assert_eq!(entries, ["1 a→1", "2 b→2", "3 c→3", "4 d→", "5 e→= 5", "6 f= g→h:i"]);
    }

    #[test]
    fn an_odd_backslash_continues_a_line_but_not_a_comment() {
        let entries = read("# note \\\na=1,\\\r\n   #2\rb=x\\\\\n! note\nc=end\\");
        assert_eq!(entries, ["2 a→1,#2", "4 b→x\\", "6 c→end"]);
    }

    #[test]
    fn escapes_include_surrogate_pairs() {
        assert_eq!(read(r"a=\u00e9\t\ud83d\ude00\q"), ["1 a→é\t😀q"]);
        for bad in [r"C:\users", r"\u12", r"\ud83d"] {
            assert!(refusal(format!("a=1\nb={bad}")).starts_with("line 2"), "{bad}");
        }
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let mut documents = vec![b"a=caf\xe9\r\n".to_vec()];
        for text in ["a=café\r\n", "\u{feff}a=café\r\n"] {
            documents.extend([text.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)]);
        }
        for document in documents {
            assert_eq!(read(&document), ["1 a→café"], "{document:?}");
        }
    }

    #[test]
    fn what_is_no_properties_file_is_refused() {
        assert!(refusal(vec![b'#'; MAX_BYTES + 1]).contains("1 MiB"));
        assert!(refusal("a\n".repeat(MAX_ENTRIES + 1)).contains("2,000"));
        assert!(refusal(b"\xfe\xed\xfe\xed\0\0\0\x02").contains("not text"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_escaped_value_is_read_back(value in any::<String>()) {
            let escaped: String = value.encode_utf16().map(|unit| format!("\\u{unit:04x}\\\n  ")).collect();
            prop_assert_eq!(read(format!("a={escaped}")), [format!("1 a→{value}")]);
        }
    }
}
