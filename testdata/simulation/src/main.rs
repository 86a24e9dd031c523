//! Runs the real client against the embedded broker under a paused clock, with faults that a seed repeats.
//!
//! `fencepost-simulation 0..1000` runs a range of seeds on every core, and `fencepost-simulation 417` replays one with its log.

mod faults;
mod plan;
mod process;
mod raw;
mod run;
mod workloads;
mod world;

use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

use run::{Summary, run};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let fail_fast = arguments.first().is_some_and(|first| first == "--fail-fast");
    let seeds = match &arguments[usize::from(fail_fast)..] {
        [seeds] => parse(seeds),
        _ => None,
    };
    let Some(seeds) = seeds else {
        eprintln!("usage: fencepost-simulation [--fail-fast] FIRST..END | SEED");
        return ExitCode::from(2);
    };
    if seeds.end == seeds.start.saturating_add(1) {
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_timer(run::Elapsed).init();
    }
    let (total, failed) = run_all(seeds, fail_fast);
    println!("{failed} of {} seeds failed; the others had {total}", failed + total.seeds);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse(seeds: &str) -> Option<Range<u64>> {
    match seeds.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => seeds.parse().ok().map(|seed: u64| seed..seed.saturating_add(1)),
    }
}

/// Prints each failure. Returns the sum of the seeds that passed, and how many did not.
fn run_all(seeds: Range<u64>, fail_fast: bool) -> (Summary, usize) {
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().expect("no thread panicked").next();
    let results = Mutex::new((Summary::default(), 0));
    let work = || {
        while let Some(seed) = next_seed() {
            let result = run(seed);
            let (total, failed) = &mut *results.lock().expect("no thread panicked");
            match result {
                Ok(summary) => *total += summary,
                Err(faults) => {
                    *failed += 1;
                    println!("seed {seed} failed: {faults}");
                }
            }
            if fail_fast && *failed > 0 {
                break;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    results.into_inner().expect("no thread panicked")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(seeds: Range<u64>) {
        let mut total = Summary::default();
        seeds.for_each(|seed| total += run(seed).unwrap_or_else(|faults| panic!("seed {seed} failed: {faults}")));
        assert!(total.committed > 0 && total.not_committed > 0 && total.salvaged > 0 && total.faults > 0, "{total}");
        assert!(total.piped > 0 && total.skipped_markers > 0 && total.repairs > 0, "{total}");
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
