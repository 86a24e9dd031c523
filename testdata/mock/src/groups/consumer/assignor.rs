//! The coordinator's assignors. They balance as Kafka's do, but may give a member other partitions.

use std::collections::BTreeSet;

use super::Shapes;
use super::member::Member;

pub(crate) const ASSIGNORS: [&str; 2] = ["uniform", "range"];

/// Sets every member's target, by the assignor that most of them ask for.
pub(super) fn assign(members: &mut [&mut Member], shapes: &Shapes) {
    let votes = ASSIGNORS.map(|name| members.iter().filter(|it| it.assignor.as_deref() == Some(name)).count());
    if votes[1] > votes[0] { range(members, shapes) } else { uniform(members, shapes) }
}

fn range(members: &mut [&mut Member], shapes: &Shapes) {
    members.iter_mut().for_each(|member| member.target.clear());
    for (name, &(id, count)) in shapes {
        let readers = Vec::from_iter(members.iter_mut().filter(|member| member.topics.contains(name)));
        let (all, mut indexes) = (readers.len(), 0..count);
        for (served, member) in readers.into_iter().enumerate() {
            let share = indexes.len().div_ceil(all - served);
            member.target.extend(indexes.by_ref().take(share).map(|index| (id, index)));
        }
    }
}

/// A partition stays where it is unless another subscriber has at least two fewer.
fn uniform(members: &mut [&mut Member], shapes: &Shapes) {
    for member in members.iter_mut() {
        let readable = BTreeSet::from_iter(member.topics.iter().filter_map(|name| Some(shapes.get(name)?.0)));
        member.target.retain(|(id, _)| readable.contains(id));
    }
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for (name, &(id, count)) in shapes {
            for partition in (0..count).map(|index| (id, index)) {
                let load = |at: usize| members[at].target.len();
                let readers = (0..members.len()).filter(|&at| members[at].topics.contains(name));
                let Some(lightest) = readers.min_by_key(|&at| load(at)) else { break };
                let owner = members.iter().position(|member| member.target.contains(&partition));
                if owner.is_none_or(|owner| load(owner) > load(lightest) + 1) {
                    owner.map(|owner| members[owner].target.remove(&partition));
                    moved |= members[lightest].target.insert(partition);
                }
            }
        }
    }
}
