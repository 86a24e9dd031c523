//! The command that runs seeds.

use std::process::{Command, Output};

fn simulate(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_fencepost-simulation")).args(arguments).output().expect("the command starts")
}

#[test]
fn range_is_summed_up_and_a_single_seed_is_logged() {
    let range = simulate(&["--fail-fast", "0..2"]);
    assert!(range.status.success() && range.stdout.starts_with(b"0 of 2 seeds failed"), "{range:?}");
    assert!(String::from_utf8_lossy(&simulate(&["1"]).stdout).contains("starting plan=Plan"));
}

#[test]
fn anything_else_is_a_usage_error() {
    for arguments in [&[][..], &["many"], &["0..2", "3"]] {
        assert_eq!(simulate(arguments).status.code(), Some(2), "{arguments:?}");
    }
}
