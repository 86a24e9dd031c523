//! Looks for the programs that the tests on Apache Kafka need, and passes on the names of those that are missing.

use std::env;

const PROGRAMS: [&str; 4] = ["java", "javac", "mvn", "openssl"];

fn main() {
    println!("cargo::rerun-if-env-changed=PATH");
    println!("cargo::rerun-if-env-changed=FENCEPOST_REQUIRE_KAFKA");
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|it| it.is_dir()).collect();
    let is_missing = |program: &&str| !folders.iter().any(|folder| folder.join(program).is_file());
    let missing = PROGRAMS.into_iter().filter(is_missing).collect::<Vec<_>>().join(", ");
    if !missing.is_empty() {
        assert!(env::var_os("FENCEPOST_REQUIRE_KAFKA").is_none(), "the tests on Apache Kafka need {missing}");
        // Installing a program changes its folder.
        folders.iter().for_each(|folder| println!("cargo::rerun-if-changed={}", folder.display()));
    }
    println!("cargo::rustc-env=MISSING_PROGRAMS={missing}");
}
