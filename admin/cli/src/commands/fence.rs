//! `fencepost fence`.

use std::collections::HashMap;

use anstyle::Style;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use fencepost::{Admin, ErrorKind, Fenced, TransactionDescription, TransactionFilter, TransactionState};
use serde_json::{Value, json};

use super::list::fail_if_hopeless;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{self, Exit, Failure, Result, incomplete};
use crate::output::{self, BAD, DOUBTFUL, GOOD, Table, text, while_showing};

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost fence billing-0 billing-1 --dry-run
  fencepost fence billing-0 billing-1 --yes
  fencepost fence --prefix billing-";

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("which").required(true)))]
pub(crate) struct Fence {
    /// The transactional ids
    #[arg(group = "which", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Every id that begins with this. `orders` takes in `orders-eu-0` too
    #[arg(long, group = "which", value_name = "P", conflicts_with = "create")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    prefix: Option<String>,
    /// Also fence ids that do not exist, which creates them. Required on Kafka 2.8
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Debug, Args)]
pub(crate) struct Terminate {
    /// The transactional id
    #[arg(long = "transactionalId", alias = "transactional-id", value_name = "ID")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Also fence an id that does not exist, which creates it. Required on Kafka 2.8
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    consent: Consent,
}

/// One id, from the plan to the result.
struct Target {
    id: String,
    /// What fencing it will do, or why it is not fenced.
    plan: Result<Effect>,
    fenced: Option<Fenced>,
}

enum Effect {
    Fences(TransactionDescription),
    Creates,
    Unseen,
}

impl Terminate {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        Fence { ids: vec![self.id], prefix: None, create: self.create, consent: self.consent }.run(context).await
    }
}

impl Fence {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let admin = Admin::new(&context.connect().await?);
        let Some(prefix) = &self.prefix else { return self.fence(context, &admin, &self.ids).await };
        let listing = admin.list_transactions(TransactionFilter::new().prefix(prefix));
        let list = while_showing("asking the coordinators", listing).await;
        fail_if_hopeless(list.transactions(), list.gaps())?;
        incomplete("list of ids", list.gaps()).map_err(|failure| failure.hint("nothing was fenced"))?;
        let ids: Vec<_> = list.transactions().iter().map(|found| found.transactional_id().to_owned()).collect();
        if ids.is_empty() {
            output::warn(format_args!("no transactional id begins with {prefix:?}, so nothing was fenced"));
        }
        self.fence(context, &admin, &ids).await
    }

    async fn fence(&self, context: &Context<'_>, admin: &Admin, ids: &[String]) -> Result {
        let described = admin.describe_transactions(ids).await.into_iter();
        let mut targets: Vec<_> =
            described.map(|(id, found)| Target { plan: self.plan(&id, found), id, fenced: None }).collect();
        let chosen: Vec<_> = targets.iter().filter(|t| t.plan.is_ok()).map(|target| target.id.clone()).collect();

        if self.consent.dry_run || chosen.is_empty() {
            if !chosen.is_empty() {
                context.output.prose(plan_table(&targets));
            }
            context.output.document_if_none(&document(&targets));
            return verdict(targets);
        }
        if self.consent.is_needed() {
            output::note(plan_table(&targets));
        }
        if let Err(refusal) = self.consent.ask(&format!("Fence {}?", text::count(chosen.len() as u64, "id"))) {
            for target in targets.iter_mut().filter(|target| target.plan.is_ok()) {
                target.plan = Err(Failure::new(refusal.exit, &refusal.message));
            }
            context.output.document_if_none(&document(&targets));
            return Err(refusal);
        }

        let mut results: HashMap<_, _> = while_showing("fencing", admin.fence(chosen)).await.into_iter().collect();
        for target in &mut targets {
            match results.remove(&target.id) {
                Some(Ok(fenced)) => target.fenced = Some(fenced),
                Some(Err(error)) => target.plan = Err(error.into()),
                None => {}
            }
        }
        context.output.result(result_table(&targets), &document(&targets));
        verdict(targets)
    }

    fn plan(&self, id: &str, found: fencepost::Result<Option<TransactionDescription>>) -> Result<Effect> {
        match found {
            Ok(Some(description)) => Ok(Effect::Fences(description)),
            Ok(None) if self.create => Ok(Effect::Creates),
            Ok(None) => Err(Failure::new(Exit::Failed, format!("transactional id {id:?} does not exist"))
                .hint("check the spelling, or add --create to fence it anyway")),
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error.into()),
            Err(_) if self.create => Ok(Effect::Unseen),
            Err(_) => {
                let message = format!("brokers before Kafka 3.0 cannot tell whether transactional id {id:?} exists");
                Err(Failure::new(Exit::Refused, message)
                    .hint("add --create to fence it, which creates it if it does not"))
            }
        }
    }
}

fn plan_table(targets: &[Target]) -> Table<3> {
    let mut table = Table::new(["TRANSACTIONAL ID", "STATE", "FENCING WILL"]);
    for Target { id, plan, .. } in targets {
        match plan {
            Ok(Effect::Fences(found)) if *found.state() == TransactionState::Ongoing => {
                let partitions = text::count(found.partitions().len() as u64, "partition");
                let effect = format!("abort its open transaction on {partitions}, even if that is prepared");
                table.row(DOUBTFUL, [id, found.state(), &effect]);
            }
            Ok(Effect::Fences(found)) => table.row(Style::new(), [id, found.state(), &"shut out its writer"]),
            Ok(Effect::Creates) => table.row(Style::new(), [id, &"-", &"create it"]),
            Ok(Effect::Unseen) => table.row(DOUBTFUL, [id, &"?", &"abort any open transaction, or create the id"]),
            Err(failure) => table.row(BAD, [id, &"-", &format!("skip it: {}", failure.message)]),
        }
    }
    table
}

fn result_table(targets: &[Target]) -> Table<4> {
    let mut table = Table::new(["TRANSACTIONAL ID", "FENCED", "PRODUCER ID", "EPOCH"]);
    for Target { id, fenced, plan } in targets {
        match (fenced, plan) {
            (Some(fenced), _) => table.row(GOOD, [id, &"yes", &fenced.producer_id(), &fenced.producer_epoch()]),
            (None, Err(Failure { exit: Exit::Unknown, .. })) => table.row(DOUBTFUL, [id, &"unknown", &"-", &"-"]),
            (None, _) => table.row(BAD, [id, &"no", &"-", &"-"]),
        }
    }
    table
}

fn document(targets: &[Target]) -> Value {
    let row = |target: &Target| {
        json!({
            "transactional_id": target.id,
            "fenced": target.fenced.is_some(),
            "producer_id": target.fenced.map(|fenced| fenced.producer_id()),
            "producer_epoch": target.fenced.map(|fenced| fenced.producer_epoch()),
            "error": target.plan.as_ref().err().map(|failure| &failure.message),
        })
    };
    targets.iter().map(row).collect()
}

/// Reports every failure. The exit code is theirs if they share one, and a refusal only if nothing was changed.
fn verdict(targets: Vec<Target>) -> Result {
    let changed = targets.iter().any(|target| target.fenced.is_some());
    let mut failures: Vec<_> = targets.into_iter().filter_map(|target| target.plan.err()).collect();
    for refusal in failures.iter_mut().filter(|failure| changed && failure.exit == Exit::Refused) {
        refusal.exit = Exit::Failed;
    }
    failure::all(failures)
}
