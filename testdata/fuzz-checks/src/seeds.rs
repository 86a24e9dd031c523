//! Seed inputs, made from the fixtures in `testdata/`. `testdata/fuzz-seeds/` has the rest, and every past finding.

use std::fs;
use std::path::Path;

/// The inputs that a target starts from.
pub fn seeds(target: &str) -> Vec<Vec<u8>> {
    let mut seeds = files(&format!("fuzz-seeds/{target}"), "");
    seeds.extend(match target {
        "messages" => {
            frames().into_iter().map(|(key, version, frame)| [&[key, version], &frame[4..]].concat()).collect()
        }
        "framing" => {
            let streams = frames()
                .chunks(200)
                .map(|frames| frames.iter().flat_map(|(_, _, frame)| frame).copied().collect())
                .collect::<Vec<Vec<u8>>>();
            streams
                .into_iter()
                .zip((0..=u8::MAX).step_by(40))
                .map(|(stream, chunk)| [&[chunk], &stream[..]].concat())
                .collect()
        }
        "batches" => files("batches", "bin"),
        "isolation" => vec![vec![0, 12, 13, 4, 0, 12, 9, 8, 13, 5], vec![2, 12, 13, 12, 8, 12, 4, 5]],
        "stored" => [files("tokens", ""), files("sink-states", "")].concat(),
        _ => Vec::new(),
    });
    seeds
}

/// The API key, version and bytes of each frame that Java wrote.
fn frames() -> Vec<(u8, u8, Vec<u8>)> {
    let mut frames = Vec::new();
    for file in files("frames", "txt") {
        let mut key = 0;
        for line in String::from_utf8_lossy(&file).lines() {
            let [direction @ ("request" | "response"), version, _, hex] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal digits");
            let frame: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            key = if direction == "request" { frame[5] } else { key };
            frames.push((key, version.parse().expect("a version"), frame));
        }
    }
    frames
}

fn files(directory: &str, extension: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory)).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("a readable directory").path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(extension));
    paths.sort();
    paths.iter().map(|path| fs::read(path).expect("a readable file")).collect()
}
