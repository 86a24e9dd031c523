//! Showing a plan, and asking before it is carried out.

use std::io::{self, IsTerminal, Write};

use clap::Args;

use crate::failure::{Exit, Failure, Result};

#[derive(Debug, Args)]
pub(crate) struct Consent {
    /// Do not ask. Required without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Show the plan and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl Consent {
    /// Whether [`ask`](Self::ask) would leave the decision to a person, who should see the plan first.
    pub(crate) fn is_needed(&self) -> bool {
        !self.yes
    }

    /// Fails unless `--yes` was given or a person agrees.
    pub(crate) fn ask(&self, question: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            let failure = Failure::new(Exit::Refused, "there is no terminal to ask on, so nothing was changed");
            return Err(failure.hint("add --yes to go ahead"));
        }
        let mut answer = String::new();
        let asked = write!(io::stderr(), "{question} [y/N] ").and_then(|()| io::stdin().read_line(&mut answer));
        if asked.is_ok() && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Ok(());
        }
        Err(Failure::new(Exit::Refused, "not confirmed, so nothing was changed"))
    }
}
