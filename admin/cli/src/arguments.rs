//! The flags that every command has.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, value_parser};

use crate::commands::Command;
use crate::oauth::TokenSource;

const HEADING: &str = "Common options";
const AFTER_HELP: &str = "\
Example:
  seq 3 | fencepost produce orders --transactional-id billing-0 --prepare > token
  fencepost commit @token

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 needs a person, 4 outcome unknown, 5 refused by a safety check";

/// Write, read and end Kafka transactions, including those of a writer that has crashed.
#[derive(Debug, Parser)]
#[command(name = "fencepost", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Debug, Args)]
#[command(next_help_heading = HEADING)]
pub(crate) struct Common {
    /// Brokers as HOST:PORT, with commas [default: bootstrap.servers, or localhost:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOSTS",
        env = "FENCEPOST_BOOTSTRAP_SERVER",
        hide_env_values = true,
        overrides_with = "bootstrap_server"
    )]
    pub(crate) bootstrap_server: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Deadline for each operation, such as 500ms or 2m [default: 30s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
    /// Log to standard error; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    #[command(flatten)]
    pub(crate) tokens: TokenSource,
}

/// The values of `-F` and `-X`, in order. It has no `Debug`, because a property may be a secret.
#[derive(Default)]
pub(crate) struct Sources {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) properties: Vec<String>,
}

/// A command line that has been read.
pub(crate) struct Parsed {
    pub(crate) cli: Cli,
    pub(crate) sources: Sources,
    /// Whether `--dry-run` was given, to whichever command.
    pub(crate) is_dry_run: bool,
}

/// The whole command line's definition.
pub(crate) fn definition() -> clap::Command {
    with_sources(Cli::command())
}

/// Reads the command line, or exits with help or a usage error.
pub(crate) fn parse() -> Parsed {
    let matches = definition().get_matches();
    let mut sources = Sources::default();
    let mut is_dry_run = false;
    for level in std::iter::successors(Some(&matches), |level| level.subcommand().map(|(_, inner)| inner)) {
        sources.files.extend(level.get_many("config_file").into_iter().flatten().cloned());
        sources.properties.extend(level.get_many("property").into_iter().flatten().cloned());
        is_dry_run |= matches!(level.try_get_one("dry_run"), Ok(Some(&true)));
    }
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    Parsed { cli, sources, is_dry_run }
}

/// Gives each level its own `-F` and `-X`. As global flags, those after a subcommand would drop those before it.
fn with_sources(command: clap::Command) -> clap::Command {
    let repeatable = |id| Arg::new(id).action(ArgAction::Append).help_heading(HEADING);
    let file = repeatable("config_file").short('F').long("command-config").value_parser(value_parser!(PathBuf));
    command
        .arg(file.value_name("FILE").help("A Java or librdkafka properties file"))
        .arg(repeatable("property").short('X').value_name("KEY=VALUE").help("One such property; overrides the file"))
        .mut_subcommands(with_sources)
}

/// A duration with its unit, within what the protocol carries.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim()).ok();
    let duration = duration.ok_or("expected a number with its unit, such as 500ms, 30s, 15m or 1h")?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 86_400);
    if allowed.contains(&duration) { Ok(duration) } else { Err("expected from 1ms to 24 days".to_owned()) }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_page_has_an_example_and_the_manual_names_every_flag() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md")).unwrap();
        definition().debug_assert();
        let mut commands = vec![definition()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.starts_with("Example") && help.contains("fencepost "), "{}", command.get_name());
            for flag in command.get_arguments().filter_map(Arg::get_long) {
                assert!(manual.contains(&format!("--{flag}")), "--{flag} of {}", command.get_name());
            }
            commands.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        }
    }
}
