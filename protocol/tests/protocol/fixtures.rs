//! Loads what `testdata/java-fixtures` wrote.

use std::path::Path;

use bytes::Bytes;
use fencepost_protocol::ApiKey;

pub(crate) const CORRELATION_ID: i32 = 0x0102_0304;
pub(crate) const CLIENT_ID: &str = "java";

/// The values that the Java program gives its batches.
pub(crate) const TODAY: i64 = 1_700_000_000_000;
pub(crate) const DAY: i64 = 86_400_000;
pub(crate) const OFFSET: i64 = 5_000_000_000;
pub(crate) const PRODUCER_ID: i64 = 6_000_000_001;
pub(crate) const EPOCH: i16 = 258;
pub(crate) const SEQUENCE: i32 = 70_003;
pub(crate) const COORDINATOR_EPOCH: i32 = 65_541;

fn read(name: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata").join(name);
    std::fs::read(path).unwrap_or_else(|error| panic!("cannot read {name}: {error}; see testdata/java-fixtures"))
}

pub(crate) fn text(name: &str) -> String {
    String::from_utf8(read(name)).unwrap()
}

pub(crate) fn batch(name: &str) -> Vec<u8> {
    read(&format!("batches/{name}.bin"))
}

/// The name of each batch of magic 2, and Java's description of it.
pub(crate) fn batch_contents() -> Vec<(String, String)> {
    let listing = text("batches/contents.txt");
    let sections = listing.split("# ").skip(1).map(|section| section.split_once('\n').unwrap());
    let contents: Vec<_> = sections.map(|(name, description)| (name.to_owned(), description.to_owned())).collect();
    assert!(!contents.is_empty());
    contents
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Request,
    Response,
}

pub(crate) struct Case {
    pub(crate) label: String,
    pub(crate) side: Side,
    pub(crate) version: i16,
    pub(crate) style: String,
    /// With its length in front.
    pub(crate) frame: Bytes,
    pub(crate) debug: String,
}

impl Case {
    pub(crate) fn body(&self) -> Bytes {
        self.frame.slice(4..)
    }
}

pub(crate) fn frames(api: ApiKey) -> Vec<Case> {
    let text = text(&format!("frames/{api}.txt"));
    let lines: Vec<_> = text.lines().collect();
    let parse = |pair: &[&str]| {
        let [side, version, style, hex] = pair[0].split(' ').collect::<Vec<_>>().try_into().unwrap();
        Case {
            label: format!("{api} {side} v{version} {style}"),
            side: if side == "request" { Side::Request } else { Side::Response },
            version: version.parse().unwrap(),
            style: style.to_owned(),
            frame: (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect(),
            debug: pair[1].to_owned(),
        }
    };
    lines.chunks(2).map(parse).collect()
}
