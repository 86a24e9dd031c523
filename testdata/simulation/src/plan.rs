//! What a seed chooses before anything runs. Each takes only some of the faults, so that those can go deep.

use fencepost_harness::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Workload {
    /// This many transactional writers.
    Writers(u64),
    Plain,
    Sink,
    Source,
    Pipeline,
    /// One client that outlives its cluster.
    Survivor,
}

/// What Kafka takes out of the logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    None,
    UncleanElections,
    Retention,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) workload: Workload,
    /// The `transaction.version` at the start.
    pub(crate) level: i16,
    pub(crate) changes_level: bool,
    /// Partitions lose their leaders, and so their markers.
    pub(crate) leaderless: bool,
    pub(crate) deposes: bool,
    pub(crate) throttles: bool,
    /// Producers, transactional ids and offsets expire.
    pub(crate) expires: bool,
    /// Plain records have old timestamps, so partitions forget their producer while it works.
    pub(crate) backdates: bool,
    pub(crate) loss: Loss,
    /// Brokers take a v1 write to a partition that was not added, and another client leaves such writes hanging.
    pub(crate) hangs: bool,
    /// An operator applies the default repairs while the faults last.
    pub(crate) repairs: bool,
    pub(crate) may_describe_producers: bool,
    pub(crate) may_fetch: bool,
    pub(crate) may_write_markers: bool,
}

impl Plan {
    pub(crate) fn new(dice: &mut Dice) -> Self {
        let workload = match dice.below(20) {
            0..=7 => Workload::Writers(1),
            8 | 9 => Workload::Writers(2),
            10 | 11 => Workload::Plain,
            12 | 13 => Workload::Sink,
            14 | 15 => Workload::Source,
            16..=18 => Workload::Pipeline,
            _ => Workload::Survivor,
        };
        let has_writers = matches!(workload, Workload::Writers(_));
        let level = [0, 1, 1, 2, 2, 2][dice.below(6)];
        let loss = match dice.below(8) {
            0 | 1 if has_writers || workload == Workload::Plain => Loss::UncleanElections,
            2 if has_writers => Loss::Retention,
            _ => Loss::None,
        };
        // After a truncation an offset can mean two records, and the skipped markers are known by their offsets.
        let leaderless = loss != Loss::UncleanElections && workload != Workload::Survivor && dice.one_in(2);
        let hangs = has_writers && loss == Loss::None && dice.one_in(3);
        let may_describe_producers = !dice.one_in(6);
        let backdates = workload == Workload::Plain && dice.one_in(3);
        Self {
            workload,
            level,
            changes_level: level > 0 && dice.one_in(4),
            leaderless,
            deposes: dice.one_in(3),
            throttles: dice.one_in(5),
            expires: backdates || dice.one_in(4),
            backdates,
            loss,
            hangs,
            repairs: hangs || leaderless && dice.one_in(3),
            may_describe_producers,
            may_fetch: may_describe_producers || !has_writers || dice.one_in(2),
            may_write_markers: !dice.one_in(4),
        }
    }
}
