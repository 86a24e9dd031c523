//! The findings as a person reads them: a table, and then what to do about each row.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;
use fencepost::{Blocker, Verdict};

use super::advice::{self, open_for};
use super::rows::{Row, gather};
use crate::context::Context;
use crate::output::{BAD, DOUBTFUL, STRONG, Table, text};

/// How many rows of one verdict get their advice printed without `--all`.
const ADVISED: usize = 5;
/// How many topics or groups a cell names.
const NAMED: usize = 2;

pub(super) fn render(
    context: &Context<'_>,
    blockers: &[&Blocker],
    all: bool,
    needs_person: impl Fn(&Blocker) -> bool,
) -> String {
    let mut table = Table::new(["VERDICT", "PARTITIONS", "FROM", "HELD BACK", "OWNER", "AGE", "BLOCKED GROUPS"]);
    let (mut sections, mut advised, mut skipped) = (Vec::new(), BTreeMap::new(), 0);
    for row in gather(blockers, !all) {
        let first = row.blockers[0];
        let style = if needs_person(first) { BAD } else { DOUBTFUL };
        let groups = row.blockers.iter().flat_map(|blocker| blocker.groups()).map(String::as_str).collect();
        let from = text::or_dash((row.blockers.len() == 1).then(|| first.start_offset()));
        let age = text::or_dash(open_for(first).map(text::duration));
        table.row(style, [&first.verdict(), &places(&row), &from, &held_back(&row), &owner(&row), &age, &few(groups)]);

        let count = advised.entry(first.verdict()).or_insert(0);
        *count += 1;
        if all || *count <= ADVISED {
            sections.push(section(context, &row, style));
        } else {
            skipped += 1;
        }
    }
    if skipped > 0 {
        sections.push(format!("Add --all for the commands of {}.", text::count(skipped, "more row")));
    }
    format!("{table}\n\n{}", sections.join("\n\n"))
}

fn section(context: &Context<'_>, row: &Row<'_>, style: Style) -> String {
    let first = row.blockers[0];
    let subject = match first.verdict() {
        Verdict::Open => owner(row),
        _ => format!(
            "{} from offset {}, producer id {}, epoch {}",
            places(row),
            first.start_offset(),
            first.producer_id(),
            first.producer_epoch()
        ),
    };
    let mut lines =
        vec![format!("{style}{}:{style:#} {STRONG}{}{STRONG:#}", first.verdict(), text::harmless(&subject))];
    let mut say = |paragraph: &str| lines.push(text::wrapped(paragraph, 2));
    match row.likeness {
        Some(_) => say(&format!(
            "The oldest is {:?}. {}",
            first.transactional_id().unwrap_or_default(),
            advice::explanation(first)
        )),
        None => say(&advice::explanation(first)),
    }
    if first.topic() == "__consumer_offsets" && !first.groups().is_empty() {
        say("It holds offsets of the blocked groups, whose consumers cannot start at any isolation level.");
    }
    if matches!(first.verdict(), Verdict::Undecided | Verdict::NoOwner) {
        say(&markers(first));
        if let Some(start) = first.owner().and_then(|owner| owner.started_at()) {
            say(&format!("Its owner's latest transaction began {}.", text::moment(start)));
        }
    }

    let mut offer = |when: &str, command: String| {
        lines.push(text::wrapped(&format!("{when}:"), 2));
        lines.push(format!("    {STRONG}{command}{STRONG:#}"));
    };
    if row.likeness.is_some() {
        let prefix = [vec!["fence".to_owned()], text::flag("--prefix", common_prefix(&row.ids()))].concat();
        if !common_prefix(&row.ids()).is_empty() {
            offer(
                "If the job is dead for good, fence every id with its prefix (prepared transactions are lost)",
                context.line(&prefix, &[]),
            );
        }
        lines.push(text::wrapped("Add --all for the commands that fence or commit each id.", 2));
    } else {
        for choice in advice::choices(context, first) {
            offer(choice.when, text::command_line(&choice.arguments));
        }
    }
    lines.join("\n")
}

fn markers(blocker: &Blocker) -> String {
    let markers = blocker.nearby_markers().iter().map(|marker| {
        let kind = if marker.is_commit() { "commit" } else { "abort" };
        let when = marker.written_at().map(|time| format!(", {}", text::moment(time))).unwrap_or_default();
        format!("{kind} at offset {}, epoch {}{when}", marker.offset(), marker.producer_epoch())
    });
    match markers.collect::<Vec<_>>().join("; ") {
        none if none.is_empty() => "No marker of this producer was found shortly before it.".to_owned(),
        markers => format!("This producer's markers before it: {markers}."),
    }
}

fn owner(row: &Row<'_>) -> String {
    match &row.likeness {
        Some(likeness) => format!("{likeness} ({} ids)", row.ids().len()),
        None => text::or_dash(row.blockers[0].transactional_id()),
    }
}

fn places(row: &Row<'_>) -> String {
    let partitions: BTreeSet<_> = row.blockers.iter().map(|blocker| (blocker.topic(), blocker.partition())).collect();
    let listed = text::partitions(partitions.iter().copied());
    let topics: BTreeSet<_> = partitions.iter().map(|(topic, _)| *topic).collect();
    if partitions.len() == 1 || listed.len() <= 40 {
        listed
    } else {
        format!("{} in {}", partitions.len(), few(topics))
    }
}

/// Transactions in one partition hold back the same offsets, so only the earliest counts.
fn held_back(row: &Row<'_>) -> u64 {
    let mut most = BTreeMap::new();
    for blocker in &row.blockers {
        let held = most.entry((blocker.topic(), blocker.partition())).or_insert(0);
        *held = blocker.held_back().max(*held);
    }
    most.into_values().fold(0, u64::saturating_add)
}

fn few(names: BTreeSet<&str>) -> String {
    let named = names.iter().take(NAMED).copied().collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "-".to_owned(),
        1..=NAMED => named,
        count => format!("{named} and {} more", count - NAMED),
    }
}

/// What the first and last of ordered ids share, less any digits at its end, which other ids of the job may not have.
fn common_prefix<'a>(ids: &BTreeSet<&'a str>) -> &'a str {
    let (Some(first), Some(last)) = (ids.first(), ids.last()) else { return "" };
    let shared = first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
    first[..shared].trim_end_matches(|character: char| character.is_ascii_digit())
}
