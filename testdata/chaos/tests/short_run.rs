//! The shortest run that there is: one round, with each kind of fault in it.

use std::process::Command;

#[fencepost_harness::test]
fn one_round_of_faults_loses_and_repeats_nothing() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-chaos"));
    let output = command.args(["--seconds", "0", "--protocol", "both", "--seed", "1"]).output().unwrap();
    let (report, progress) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.ends_with("passed\n"), "{progress}\n{report}");
}
