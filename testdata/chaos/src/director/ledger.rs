//! What outlives the clients: their history, their saved tokens and checkpoints, and the counts of the run.

use std::collections::BTreeMap;

use fencepost_client::GroupProtocol;
use fencepost_harness::history::{History, Unit};

use crate::plan::{CLAIMS, FIRST_PARTITIONS, Feeds, MOST_PARTITIONS, Phase, SINKS, TOPICS};

pub(super) struct Ledger {
    pub(super) phase: Phase,
    pub(super) partitions: usize,
    pub(super) history: History,
    pub(super) feeds: Feeds,
    pub(super) jobs: [Job; SINKS],
    pub(super) counts: BTreeMap<String, u64>,
    /// What the veteran's reader got from each log.
    pub(super) read: Vec<Vec<String>>,
    /// The veteran's heap, tasks and sockets, from time to time.
    pub(super) usage: Vec<[usize; 3]>,
    group_protocol: GroupProtocol,
    units: Vec<Unit>,
    /// By unit: the writer, and the token.
    tokens: BTreeMap<usize, (usize, String)>,
}

/// A sink's last durable checkpoint.
#[derive(Default)]
pub(super) struct Job {
    run: usize,
    pub(super) positions: [usize; MOST_PARTITIONS],
    states: String,
}

impl Ledger {
    pub(super) fn new(group_protocol: GroupProtocol) -> Self {
        let mut history = History::default();
        Self {
            phase: Phase::Storm,
            partitions: FIRST_PARTITIONS,
            feeds: Feeds::new(&mut history),
            history,
            jobs: Default::default(),
            counts: BTreeMap::new(),
            read: vec![Vec::new(); TOPICS.len() * MOST_PARTITIONS],
            usage: Vec::new(),
            group_protocol,
            units: Vec::new(),
            tokens: BTreeMap::new(),
        }
    }

    pub(super) fn count(&mut self, what: &str) {
        *self.counts.entry(what.to_owned()).or_default() += 1;
    }

    pub(super) fn counted(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    /// Answers one line from a client.
    pub(super) fn answer(&mut self, role: &str, request: &str) -> String {
        let words: Vec<_> = request.split_whitespace().collect();
        let number = |at: usize| words[at].parse::<usize>().expect("a client sends a number");
        let rest = |from: usize| words[from..].join(" ");
        match words[0] {
            "phase" => return (self.phase as usize).to_string(),
            "partitions" => return self.partitions.to_string(),
            "group-protocol" => return format!("{:?}", self.group_protocol),
            "unit" => return self.unit(number(1), number(2)),
            "offset" => return self.history.offset(self.units[number(1)]).to_string(),
            "may-commit" => self.history.may_commit(self.units[number(1)]),
            "may-salvage" => self.history.may_salvage(self.units[number(1)]),
            "claim" => self.history.claim(self.units[number(1)], CLAIMS[number(2)], rest(3)),
            "save" => drop(self.tokens.insert(number(1), (number(2), rest(3)))),
            "forget" => drop(self.tokens.remove(&number(1))),
            "saved" => {
                let saved = self.tokens.iter().filter(|(_, (writer, _))| *writer == number(1));
                return saved.map(|(unit, (_, token))| format!("{unit} {token} ")).collect();
            }
            "restore" => {
                let Job { run, positions, states } = &mut self.jobs[number(1)];
                *run += 1;
                return format!("{run} {} {states}", positions.map(|position| position.to_string()).join(" "));
            }
            "checkpoint" if self.jobs[number(1)].run == number(2) => {
                let positions = std::array::from_fn(|partition| number(3 + partition));
                self.jobs[number(1)] = Job { run: number(2), positions, states: rest(3 + MOST_PARTITIONS) };
                return "stored".to_owned();
            }
            "checkpoint" => self.count("checkpoints of zombies refused"),
            "read" => self.read[number(1)].extend(words[2..].iter().map(|value| (*value).to_owned())),
            "usage" => self.usage.push([1, 2, 3].map(number)),
            "count" => self.count(&rest(1)),
            "fault" => self.history.fault(format!("{role}: {}", rest(1))),
            _ => panic!("{role} sent {request:?}"),
        }
        String::new()
    }

    /// The number of a new unit, and its values.
    fn unit(&mut self, stream: usize, records: usize) -> String {
        let (unit, mut answer) = (self.history.unit(stream as u64), self.units.len().to_string());
        self.units.push(unit);
        for _ in 0..records {
            let (value, number) = self.history.value(unit);
            self.history.taken(unit, number);
            answer = format!("{answer} {value}");
        }
        answer
    }
}
