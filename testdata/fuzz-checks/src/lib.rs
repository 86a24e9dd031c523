//! What each fuzz target holds true of any input, and the seeds that it starts from.
//!
//! The targets in `fuzz/` only call these, so the same checks run on stable Rust over the seeds.

mod memory;
mod records;
mod seeds;
mod text;
mod wire;

pub use seeds::seeds;

/// A check, which panics if a property does not hold, and tells whether the parser accepted the input.
pub type Check = fn(&[u8]) -> bool;

/// Every target: its name, its check, and the memory that it may use beyond a multiple of the input's size.
pub const TARGETS: [(&str, Check, usize); 9] = [
    ("messages", wire::messages, 64 << 10),
    ("framing", wire::framing, 4 * wire::FRAME_LIMIT),
    ("batches", records::batches, 32 * records::LIMIT),
    ("isolation", records::isolation, 64 << 10),
    ("stored", text::stored, 64 << 10),
    ("properties", text::properties, 256 << 10),
    ("jaas", text::jaas, 64 << 10),
    ("key_stores", text::key_stores, 64 << 10),
    ("scram", text::scram, 64 << 10),
];

/// An empty element of an array takes one byte on the wire and up to a few hundred in memory, and is held three times.
const GROWTH: usize = 1024;

/// Runs a target's check, and holds its memory in proportion to the input.
pub fn run(target: &str, input: &[u8]) -> bool {
    let (_, check, allowance) = TARGETS.iter().find(|(name, _, _)| *name == target).expect("a known target");
    let (accepted, peak) = memory::peak_of(|| check(input));
    assert!(peak <= allowance + GROWTH * input.len(), "{peak} bytes of memory for {} bytes of input", input.len());
    accepted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_holds_for_its_seeds_and_for_damaged_copies() {
        for (target, _, _) in TARGETS {
            let (mut accepted, mut refused) = (0, 0);
            for seed in seeds(target) {
                accepted += usize::from(run(target, &seed));
                for step in 1..=if seed.len() > 4096 { 1 } else { 6 } {
                    let (at, mut damaged) = (seed.len() * step / 7, seed.clone());
                    damaged[at] ^= 0x80 >> step;
                    refused += usize::from(!run(target, &damaged)) + usize::from(!run(target, &seed[..at]));
                }
            }
            assert!(accepted > 0 && refused > 0, "{target} accepted {accepted} seeds and refused {refused} copies");
        }
    }

    #[test]
    fn every_target_has_its_file_in_the_fuzz_workspace() {
        let manifest = include_str!("../../../fuzz/Cargo.toml");
        assert!(TARGETS.iter().all(|(name, _, _)| manifest.contains(&format!("fuzz_targets/{name}.rs"))));
    }
}
