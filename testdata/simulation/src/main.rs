//! Runs the real client against the embedded broker under a paused clock, with faults that a seed repeats.
//!
//! `fencepost-simulation 0..1000` runs a range of seeds, and `fencepost-simulation 417` replays one with its log.

mod faults;
mod process;
mod run;
mod workloads;
mod world;

use std::process::ExitCode;

use run::{Summary, run};

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let seeds = match (argument.parse::<u64>(), argument.split_once("..").map(|(from, to)| (from.parse(), to.parse())))
    {
        (Ok(seed), _) => {
            tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_timer(run::Elapsed).init();
            seed..seed.saturating_add(1)
        }
        (_, Some((Ok(from), Ok(to)))) => from..to,
        _ => {
            eprintln!("usage: fencepost-simulation FIRST..END | SEED");
            return ExitCode::from(2);
        }
    };
    let (mut total, mut failed) = (Summary::default(), 0);
    for seed in seeds.clone() {
        match run(seed) {
            Ok(summary) => total += summary,
            Err(faults) => {
                failed += 1;
                println!("seed {seed} failed: {faults}");
            }
        }
    }
    println!("{failed} of {} seeds failed; the others had {total}", seeds.count());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(seeds: std::ops::Range<u64>) {
        let mut total = Summary::default();
        seeds.for_each(|seed| total += run(seed).unwrap_or_else(|faults| panic!("seed {seed} failed: {faults}")));
        assert!(total.committed > 0 && total.not_committed > 0 && total.salvaged > 0 && total.faults > 0, "{total}");
        assert!(total.piped > 0, "{total}");
    }

    #[test]
    fn the_first_seeds_pass() {
        passes(0..100);
    }

    #[test]
    fn the_next_seeds_pass() {
        passes(100..200);
    }

    #[test]
    fn a_seed_repeats_to_the_byte() {
        let digests: Vec<_> = (0..10).map(|seed| [run(seed), run(seed)].map(|run| run.unwrap().digest)).collect();
        assert!(digests.iter().all(|[first, second]| first == second), "{digests:?}");
        assert_ne!(digests[0], digests[1]);
    }
}
