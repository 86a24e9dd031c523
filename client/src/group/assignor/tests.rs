use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;

type Shares = BTreeMap<String, Partitions>;

fn topic() -> impl Strategy<Value = String> {
    (0..4_u8).prop_map(|topic| format!("t{topic}"))
}

fn counts() -> impl Strategy<Value = Counts> {
    vec(0..12, 1..5).prop_map(|counts| (0..).map(|topic| format!("t{topic}")).zip(counts).collect())
}

/// Members whose claims may be stale, shared, or to partitions that do not exist.
fn applicants() -> impl Strategy<Value = Vec<Applicant>> {
    let one = (btree_set(topic(), 0..4), btree_set((topic(), -1..13), 0..20), 0..3);
    vec(one, 1..7).prop_map(|all| {
        let applicant = |((topics, owned, generation), id)| Applicant { topics, owned, generation, ..member(id, &[]) };
        all.into_iter().zip(0..).map(applicant).collect()
    })
}

fn member(id: u8, topics: &[&str]) -> Applicant {
    let topics = topics.iter().map(ToString::to_string).collect();
    Applicant { member_id: format!("m{id}"), topics, ..Applicant::default() }
}

fn reading_all(mut members: Vec<Applicant>, counts: &Counts) -> Vec<Applicant> {
    members.iter_mut().for_each(|member| member.topics = counts.keys().cloned().collect());
    members
}

fn assert_each_partition_has_one_reader(members: &[Applicant], counts: &Counts, shares: &Shares) {
    let wanted = counts.iter().filter(|(topic, _)| members.iter().any(|member| member.topics.contains(*topic)));
    let wanted: Vec<_> = wanted.flat_map(|(topic, count)| (0..*count).map(|index| (topic.clone(), index))).collect();
    let mut given: Vec<_> = shares.values().flatten().cloned().collect();
    given.sort();
    assert_eq!(given, wanted);
    for member in members {
        assert!(shares[&member.member_id].iter().all(|(topic, _)| member.topics.contains(topic)));
    }
}

fn spread(sizes: impl Iterator<Item = usize> + Clone) -> usize {
    sizes.clone().max().unwrap_or(0) - sizes.min().unwrap_or(0)
}

/// One cooperative round, after which each member owns its share.
fn round(members: &mut [Applicant], counts: &Counts) -> Shares {
    let shares = Assignor::CooperativeSticky.assign(members, counts);
    for member in members {
        (member.owned, member.generation) = (shares[&member.member_id].clone(), 9);
    }
    shares
}

proptest! {
    #[test]
    fn eager_assignors_give_each_partition_to_one_reader_in_any_order(members in applicants(), counts in counts()) {
        let reversed: Vec<_> = members.iter().rev().cloned().collect();
        for assignor in [Assignor::Range, Assignor::RoundRobin] {
            let shares = assignor.assign(&members, &counts);
            assert_each_partition_has_one_reader(&members, &counts, &shares);
            prop_assert_eq!(shares, assignor.assign(&reversed, &counts));
        }
    }

    #[test]
    fn range_evens_out_each_topic_and_round_robin_the_whole(members in applicants(), counts in counts()) {
        let members = reading_all(members, &counts);
        prop_assert!(spread(Assignor::RoundRobin.assign(&members, &counts).values().map(Partitions::len)) <= 1);
        let shares = Assignor::Range.assign(&members, &counts);
        for topic in counts.keys() {
            let sizes = shares.values().map(|share| share.iter().filter(|(name, _)| name == topic).count());
            prop_assert!(spread(sizes) <= 1);
        }
    }

    #[test]
    fn sticky_gives_nobody_what_only_others_own(members in applicants(), counts in counts()) {
        let shares = Assignor::CooperativeSticky.assign(&members, &counts);
        for member in &members {
            for partition in &shares[&member.member_id] {
                let rivals = members.iter().filter(|other| other.member_id != member.member_id);
                for rival in rivals.filter(|rival| rival.owned.contains(partition)) {
                    prop_assert!(member.owned.contains(partition) && member.generation > rival.generation);
                }
            }
        }
    }

    #[test]
    fn sticky_is_complete_and_even_after_two_rounds(mut members in applicants(), counts in counts()) {
        let first = round(&mut members, &counts);
        let second = round(&mut members, &counts);
        prop_assert!(first.iter().all(|(id, share)| share.is_subset(&second[id])));
        assert_each_partition_has_one_reader(&members, &counts, &second);
        for (rich, poor) in members.iter().flat_map(|rich| members.iter().map(move |poor| (rich, poor))) {
            let could_give = rich.owned.iter().any(|(topic, _)| poor.topics.contains(topic));
            prop_assert!(!could_give || rich.owned.len() <= poor.owned.len() + 1);
        }
        prop_assert_eq!(round(&mut members, &counts), second);
    }

    #[test]
    fn sticky_moves_only_a_newcomers_share(members in applicants(), counts in counts()) {
        let mut members = reading_all(members, &counts);
        round(&mut members, &counts);
        let before = round(&mut members, &counts);
        members.push(Applicant { topics: counts.keys().cloned().collect(), ..member(99, &[]) });
        let kept: usize = round(&mut members, &counts).values().map(Partitions::len).sum();
        let all: usize = before.values().map(Partitions::len).sum();
        prop_assert_eq!(all - kept, all / members.len());
    }
}

#[test]
fn range_and_round_robin_deal_as_java_does_with_static_members_first() {
    let counts = Counts::from([("a".into(), 3), ("b".into(), 3)]);
    let members = [member(0, &["a", "b"]), Applicant { instance_id: Some("z".into()), ..member(1, &["a", "b"]) }];
    let of_static = |assignor: Assignor| {
        assignor.assign(&members, &counts)["m1"].iter().map(|(topic, at)| format!("{topic}{at}")).collect::<Vec<_>>()
    };
    assert_eq!(of_static(Assignor::Range), ["a0", "a1", "b0", "b1"]);
    assert_eq!(of_static(Assignor::RoundRobin), ["a0", "a2", "b1"]);
}
