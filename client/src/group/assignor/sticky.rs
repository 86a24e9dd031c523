//! The cooperative sticky assignor.
//!
//! Members keep what they own, and the rest goes to those who have least. Then partitions are passed along chains of
//! members, from one who has much to one who has at least two fewer. When no such chain is left, no assignment is more
//! even. Owned partitions move only after the others have done all they can, so the round that follows a revocation
//! revokes nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Applicant, Counts, readers};
use crate::group::Partitions;

/// One member's partitions, by the index of their topic. No list is empty.
#[derive(Clone, Default)]
struct Hand {
    owned: BTreeMap<usize, Vec<i32>>,
    fresh: BTreeMap<usize, Vec<i32>>,
    size: usize,
}

/// A giver, a topic and a taker.
type Move = (usize, usize, usize);

pub(super) fn assign(members: &[&Applicant], counts: &Counts) -> Vec<Partitions> {
    let topics: Vec<_> = counts.iter().collect();
    let readers: Vec<_> = topics.iter().map(|(topic, _)| readers(members, topic)).collect();
    let owners = owners(members);
    let owner = |topic: usize, partition| owners.get(&(topics[topic].0.as_str(), partition)).map(|(_, owner)| *owner);

    let mut hands = vec![Hand::default(); members.len()];
    let mut free = Vec::new();
    for (topic, (name, count)) in topics.iter().enumerate() {
        for partition in 0..**count {
            match owner(topic, partition).flatten().filter(|owner| members[*owner].topics.contains(*name)) {
                Some(owner) => hands[owner].add(topic, partition, true),
                None => free.push((topic, partition)),
            }
        }
    }
    free.sort_by_key(|(topic, _)| readers[*topic].len());
    for (topic, partition) in free {
        if let Some(&poorest) = readers[topic].iter().min_by_key(|reader| hands[**reader].size) {
            hands[poorest].add(topic, partition, false);
        }
    }
    for move_owned in [false, true] {
        while let Some(chain) = chain(&hands, &readers, move_owned) {
            for (giver, topic, taker) in chain {
                if let Some(partition) = hands[giver].take(topic) {
                    hands[taker].add(topic, partition, false);
                }
            }
        }
    }

    // A partition that changes hands goes to nobody in this round. Its owner gives it up and starts the next.
    let share = |(member, hand): (usize, Hand)| {
        let lists = hand.owned.into_iter().chain(hand.fresh);
        let all = lists.flat_map(|(topic, partitions)| partitions.into_iter().map(move |partition| (topic, partition)));
        all.filter(|(topic, partition)| owner(*topic, *partition).is_none_or(|owner| owner == Some(member)))
            .map(|(topic, partition)| (topics[topic].0.clone(), partition))
            .collect()
    };
    hands.into_iter().enumerate().map(share).collect()
}

/// The latest generation in which each partition is claimed, and by whom, unless two claim it in that generation.
fn owners<'a>(members: &[&'a Applicant]) -> BTreeMap<(&'a str, i32), (i32, Option<usize>)> {
    let mut owners = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for (topic, partition) in &member.owned {
            let claim = (member.generation, Some(index));
            let best = owners.entry((topic.as_str(), *partition)).or_insert(claim);
            if claim.0 > best.0 {
                *best = claim;
            } else if claim.0 == best.0 && claim != *best {
                best.1 = None;
            }
        }
    }
    owners
}

/// Moves that take one partition from a member and leave one more with a member who has at least two fewer.
fn chain(hands: &[Hand], readers: &[Vec<usize>], move_owned: bool) -> Option<Vec<Move>> {
    let mut richest_first: Vec<_> = (0..hands.len()).collect();
    richest_first.sort_by_key(|member| Reverse(hands[*member].size));
    // Whoever a richer member reached in vain is of no use to a poorer one, so nothing is searched twice.
    let (mut reached, mut offered) = (BTreeMap::<usize, Option<Move>>::new(), BTreeSet::new());
    for source in richest_first {
        if reached.contains_key(&source) {
            continue;
        }
        reached.insert(source, None);
        let (mut givers, mut poorest) = (VecDeque::from([source]), source);
        while let Some(giver) = givers.pop_front() {
            if hands[giver].size < hands[poorest].size {
                poorest = giver;
            }
            let owned = hands[giver].owned.keys().filter(|_| move_owned);
            for &topic in hands[giver].fresh.keys().chain(owned).filter(|topic| offered.insert(**topic)) {
                for &taker in &readers[topic] {
                    reached.entry(taker).or_insert_with(|| {
                        givers.push_back(taker);
                        Some((giver, topic, taker))
                    });
                }
            }
        }
        if hands[poorest].size + 2 <= hands[source].size {
            return Some(std::iter::successors(reached[&poorest], |(giver, ..)| reached[giver]).collect());
        }
    }
    None
}

impl Hand {
    fn add(&mut self, topic: usize, partition: i32, owned: bool) {
        if owned { &mut self.owned } else { &mut self.fresh }.entry(topic).or_default().push(partition);
        self.size += 1;
    }

    fn take(&mut self, topic: usize) -> Option<i32> {
        let lists = if self.fresh.contains_key(&topic) { &mut self.fresh } else { &mut self.owned };
        let partition = lists.get_mut(&topic)?.pop()?;
        if lists[&topic].is_empty() {
            lists.remove(&topic);
        }
        self.size -= 1;
        Some(partition)
    }
}
