//! Runs real client processes against three Apache Kafka brokers, while both are killed and frozen.
//!
//! The [`director`] starts the cluster, deals the faults and keeps the history. The [`clients`] are this same program,
//! started again in a role.

mod clients;
mod director;
mod options;
mod plan;

use std::process::ExitCode;

use options::{Options, USAGE};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["client", role, bootstrap, seed] => clients::run(role, bootstrap, seed.parse().expect("a seed")),
        ["--help" | "-h"] => println!("{USAGE}"),
        _ => match Options::parse(&arguments) {
            Ok(options) => return director::run(options),
            Err(problem) => {
                eprintln!("{problem}\n\n{USAGE}");
                return ExitCode::from(2);
            }
        },
    }
    ExitCode::SUCCESS
}
