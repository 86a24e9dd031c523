//! `fencepost completions`.

use clap::Args;
use clap_complete::Shell;

use crate::arguments;
use crate::context::Context;
use crate::failure::Result;

pub(super) const EXAMPLES: &str = "Example:\n  source <(fencepost completions bash)";

#[derive(Debug, Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, context: &Context<'_>) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut arguments::definition(), "fencepost", &mut script);
        context.output.raw(&script);
        context.output.check()
    }
}
