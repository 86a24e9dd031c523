//! `fencepost sandbox`: the embedded broker, to try the other commands on.

use clap::Args;
use fencepost_mock::Broker;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output;

pub(super) const EXAMPLES: &str = "\
Example:
  fencepost sandbox --port 19092 &
  fencepost topic create orders -b 127.0.0.1:19092";

#[derive(Debug, Args)]
pub(crate) struct Sandbox {
    /// The port on 127.0.0.1, or 0 for a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
}

impl Sandbox {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let broker = listen(self.port).map_err(|failure| failure.hint("choose another port with --port"))?;
        context.output.prose(broker.bootstrap());
        context.output.document_if_none(&json!({ "bootstrap_servers": broker.bootstrap() }));
        output::note("this broker keeps everything in memory, and forgets it at Ctrl-C");
        std::future::pending().await
    }
}

pub(super) fn listen(port: u16) -> Result<Broker> {
    let listening = Broker::builder().port(port).listen();
    listening.map_err(|error| Failure::new(Exit::Failed, format!("cannot start the embedded broker: {error}")))
}
