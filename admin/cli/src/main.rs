//! The `fencepost` command. It parses, calls the library, and prints.

#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod consent;
mod context;
mod failure;
mod interrupts;
mod losses;
mod oauth;
mod obstacles;
mod output;
mod record_json;
mod token;
mod topic_identity;

use std::process::ExitCode;

use serde_json::json;
use tracing::Level;

use arguments::{Cli, Parsed};
use context::Context;
use failure::{Exit, Failure};
use output::Output;

fn main() -> ExitCode {
    let Parsed { cli, sources, is_dry_run } = arguments::parse();
    let Cli { common, command } = cli;
    if common.verbose > 0 {
        let level = if common.verbose == 1 { Level::DEBUG } else { Level::TRACE };
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).log_internal_errors(false).init();
    }
    let output = Output::new(common.json, command.makes_a_change() && !is_dry_run);
    let run = || {
        let context = Context::new(common, sources, &output)?;
        let runtime = tokio::runtime::Runtime::new()
            .map_err(|error| Failure::new(Exit::Failed, format!("cannot start threads: {error}")))?;
        let result = runtime.block_on(command.run(&context));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    };
    match run().and_then(|()| output.check()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.exit as u8 >= Exit::NeedsPerson as u8 {
                output.document_if_none(&json!({ "error": failure.message }));
            }
            output::report(&failure);
            ExitCode::from(failure.exit as u8)
        }
    }
}
