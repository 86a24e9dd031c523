//! The commands, one to a file.

mod completions;
mod consume;
mod copy;
mod demo;
mod describe;
mod end;
mod fence;
mod held;
mod list;
mod lost_markers;
mod lost_records;
mod marker;
mod produce;
mod producers;
mod resolution;
mod salvage;
mod sandbox;
mod status;
mod stuck;
mod topic;

use clap::Subcommand;

use crate::context::Context;
use crate::failure::Result;
use end::Ending;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Find what holds read_committed consumers back, and print the repair
    #[command(after_help = stuck::EXAMPLES)]
    Stuck(stuck::Stuck),
    /// As stuck, without the transactions that their owners have open
    #[command(after_help = stuck::HANGING_EXAMPLES)]
    FindHanging(stuck::Stuck),
    /// List the transactional ids on all coordinators
    #[command(after_help = list::EXAMPLES)]
    List(list::List),
    /// Show the state, age and partitions of transactional ids
    #[command(after_help = describe::EXAMPLES)]
    Describe(describe::Describe),
    /// Show what a topic's partitions remember of their producers
    #[command(after_help = producers::EXAMPLES)]
    DescribeProducers(producers::Producers),
    /// Write one record for each line, in a transaction if asked
    #[command(after_help = produce::EXAMPLES)]
    Produce(produce::Produce),
    /// Print the committed records of a topic
    #[command(after_help = consume::EXAMPLES)]
    Consume(consume::Consume),
    /// Copy one topic to another, each record exactly once
    #[command(after_help = copy::EXAMPLES)]
    Copy(copy::CopyTopic),
    /// Commit a transaction that another process prepared, or that lacks its marker
    #[command(after_help = end::COMMIT_EXAMPLES)]
    Commit(end::End),
    /// Abort a transaction that another process left open, or that hangs
    #[command(after_help = end::ABORT_EXAMPLES)]
    Abort(end::End),
    /// Republish, exactly once, a prepared transaction that the broker has aborted
    #[command(after_help = salvage::EXAMPLES)]
    Salvage(salvage::Salvage),
    /// Show what a token holds and what became of its transaction
    #[command(after_help = status::EXAMPLES)]
    Status(status::Status),
    /// Shut out the writers of transactional ids, and abort what they have open
    #[command(after_help = fence::EXAMPLES)]
    Fence(fence::Fence),
    /// kafka-transactions.sh's spelling of fence
    #[command(name = "forceTerminateTransaction", hide = true)]
    ForceTerminate(fence::Terminate),
    /// Manage topics
    #[command(subcommand, after_help = topic::EXAMPLES)]
    Topic(topic::Topic),
    /// Watch a transaction be committed after its writer is killed
    #[command(after_help = demo::EXAMPLES)]
    Demo,
    /// Serve the embedded broker on loopback, to try the other commands on
    #[command(after_help = sandbox::EXAMPLES)]
    Sandbox(sandbox::Sandbox),
    /// The process that the demo kills
    #[command(hide = true)]
    DemoWriter(demo::Writer),
    /// Print completions for a shell
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Completions),
}

impl Command {
    /// Whether its point is a change to the cluster, and what it prints only reports that change.
    pub(crate) fn makes_a_change(&self) -> bool {
        match self {
            Self::Produce(_)
            | Self::Copy(_)
            | Self::Commit(_)
            | Self::Abort(_)
            | Self::Salvage(_)
            | Self::Fence(_)
            | Self::ForceTerminate(_) => true,
            Self::Topic(command) => !matches!(command, topic::Topic::List(_)),
            Self::Stuck(_)
            | Self::FindHanging(_)
            | Self::List(_)
            | Self::Describe(_)
            | Self::DescribeProducers(_)
            | Self::Consume(_)
            | Self::Status(_)
            | Self::Demo
            | Self::Sandbox(_)
            | Self::DemoWriter(_)
            | Self::Completions(_) => false,
        }
    }

    pub(crate) async fn run(self, context: &Context<'_>) -> Result {
        match self {
            Self::Stuck(command) => command.run(context, stuck::Open::Shown).await,
            Self::FindHanging(command) => command.run(context, stuck::Open::Hidden).await,
            Self::List(command) => command.run(context).await,
            Self::Describe(command) => command.run(context).await,
            Self::DescribeProducers(command) => command.run(context).await,
            Self::Produce(command) => command.run(context).await,
            Self::Consume(command) => command.run(context).await,
            Self::Copy(command) => command.run(context).await,
            Self::Commit(command) => command.run(context, Ending::Commit).await,
            Self::Abort(command) => command.run(context, Ending::Abort).await,
            Self::Salvage(command) => command.run(context).await,
            Self::Status(command) => command.run(context).await,
            Self::Fence(command) => command.run(context).await,
            Self::ForceTerminate(command) => command.run(context).await,
            Self::Topic(command) => command.run(context).await,
            Self::Demo if context.has_servers() => demo::run(context).await,
            Self::Demo => {
                let broker = sandbox::listen(0)?;
                demo::run(&context.plaintext_at(broker.bootstrap())).await
            }
            Self::Sandbox(command) => command.run(context).await,
            Self::DemoWriter(command) => command.run(context).await,
            Self::Completions(command) => command.run(context),
        }
    }
}
