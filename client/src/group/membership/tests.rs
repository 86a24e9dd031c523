use std::time::Duration;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::consumer_group_heartbeat::{Assignment, TopicPartitions};
use fencepost_protocol::messages::consumer_protocol::{ConsumerProtocolAssignment, TopicPartition};

use super::*;
use crate::group::Assignor;

const ORDERS: Uuid = Uuid::from_bytes([7; 16]);
const SECOND: Duration = Duration::from_secs(1);

/// A member whose user keeps reading, and its clock.
struct Bench {
    membership: Membership,
    now: Instant,
}

impl Bench {
    fn new(protocol: GroupProtocol) -> Self {
        let settings = GroupSettings { protocol, assignors: vec![Assignor::CooperativeSticky], ..Default::default() };
        let (topics, now) = (Catalog::from([("orders".into(), Shape { id: ORDERS, partitions: 2 })]), Instant::now());
        Self { membership: Membership::new("g".into(), settings, topics, Uuid::ZERO, now), now }
    }

    fn after(&mut self, time: Duration) -> Vec<Action> {
        self.now += time;
        self.membership.actions(self.now, self.now)
    }

    fn answer(&mut self, answer: Answer) -> Vec<Action> {
        self.membership.answered(answer, self.now);
        self.after(SECOND)
    }

    fn target(&mut self, epoch: i32, topic_id: Uuid, partitions: &[i32]) -> Vec<Action> {
        let topic = TopicPartitions::default().topic_id(topic_id).partitions(partitions.to_vec());
        let reply = ConsumerGroupHeartbeatResponse::default().member_epoch(epoch).heartbeat_interval_ms(500);
        self.answer(Answer::Reconciled(Ok(reply.assignment(Assignment::default().topic_partitions(vec![topic])))))
    }

    /// Answers a join and its sync, and leaves a heartbeat in flight.
    fn generation(&mut self, generation: i32, partitions: &[i32]) -> Vec<Action> {
        let joined = JoinGroupResponse::default().generation_id(generation).member_id("me").leader("other");
        self.answer(Answer::Joined(Ok(joined.protocol_name("cooperative-sticky".to_owned()))));
        let topic = TopicPartition::default().topic("orders").partitions(partitions.to_vec());
        let share = ConsumerProtocolAssignment::default().assigned_partitions(vec![topic]).to_bytes(0).unwrap();
        self.answer(Answer::Synced(Ok(SyncGroupResponse::default().assignment(share))))
    }

    fn heartbeat(&mut self, error: ErrorCode) -> Vec<Action> {
        self.answer(Answer::Heartbeat(Ok(HeartbeatResponse::default().error(error))))
    }
}

fn reported(actions: &[Action]) -> Vec<i32> {
    let Some(Action::Ask(question)) = actions.last() else { panic!("{actions:?}") };
    let Question::Reconcile(beat) = &**question else { panic!("{question:?}") };
    beat.topic_partitions.iter().flatten().flat_map(|topic| topic.partitions.clone()).collect()
}

fn joins(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Ask(question) if matches!(**question, Question::Join(_))))
}

fn loses(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Lose(_)))
}

#[test]
fn a_revoked_partition_is_reported_as_owned_until_it_is_released() {
    let mut bench = Bench::new(GroupProtocol::Consumer);
    bench.after(SECOND);
    assert_eq!(reported(&bench.target(1, ORDERS, &[0, 1])), [0, 1]);
    assert_eq!(reported(&bench.target(1, ORDERS, &[0])), [0, 1]);
    assert_eq!(reported(&bench.target(1, ORDERS, &[0])), [0, 1]);
    bench.membership.released();
    assert_eq!(reported(&bench.target(1, ORDERS, &[0])), [0]);
}

#[test]
fn a_topic_that_was_created_again_is_taken_once_the_old_one_is_released_and_its_id_is_known() {
    let (mut bench, id) = (Bench::new(GroupProtocol::Consumer), Uuid::from_bytes([8; 16]));
    bench.after(SECOND);
    bench.target(1, ORDERS, &[0]);
    assert!(matches!(bench.target(1, id, &[0])[..], [Action::Refresh, Action::Revoke(_), _]));
    bench.membership.released();
    assert_eq!(reported(&bench.target(2, id, &[0])), []);
    bench.membership.surveyed(Catalog::from([("orders".into(), Shape { id, partitions: 1 })]), &Catalog::new());
    assert!(matches!(bench.after(SECOND)[..], [Action::Assign(_)]));
}

#[test]
fn a_heartbeat_that_crossed_a_join_neither_loses_the_partitions_nor_starts_another() {
    for code in [ErrorCode::ILLEGAL_GENERATION, ErrorCode::REBALANCE_IN_PROGRESS] {
        let mut bench = Bench::new(GroupProtocol::Classic);
        bench.after(SECOND);
        bench.generation(1, &[0, 1]);
        bench.heartbeat(ErrorCode::NONE);
        bench.after(3 * SECOND);
        assert!(joins(&bench.heartbeat(ErrorCode::REBALANCE_IN_PROGRESS)));
        bench.after(3 * SECOND);
        bench.generation(2, &[0, 1]);
        let actions = bench.heartbeat(code);
        assert!(!loses(&actions) && !joins(&actions), "{actions:?}");
    }
}

#[test]
fn after_a_session_of_silence_the_member_stays_out_until_the_user_knows() {
    let mut bench = Bench::new(GroupProtocol::Classic);
    bench.after(SECOND);
    bench.generation(1, &[0]);
    assert!(!loses(&bench.after(43 * SECOND)));
    let silence = Some(Loss::Unanswered { limit: 45 * SECOND });
    assert!(matches!(&bench.after(SECOND)[..], [Action::Forget, Action::Lose(cause)] if *cause == silence));
    assert!(bench.after(600 * SECOND).is_empty());
    bench.membership.released();
    assert!(joins(&bench.after(SECOND)));
}

#[test]
fn a_static_member_that_skips_a_generation_loses_what_it_kept_and_gets_no_new_identity() {
    for (instance_id, next, lost) in [(Some("i"), 3, true), (Some("i"), 2, false), (None, 3, false)] {
        let mut bench = Bench::new(GroupProtocol::Classic);
        bench.membership.seat.settings.instance_id = instance_id.map(str::to_owned);
        bench.after(SECOND);
        bench.generation(1, &[0, 1]);
        bench.heartbeat(ErrorCode::NONE);
        bench.after(3 * SECOND);
        assert!(joins(&bench.heartbeat(ErrorCode::REBALANCE_IN_PROGRESS)));
        let joined = JoinGroupResponse::default().generation_id(next).member_id("me").leader("other");
        let actions = bench.answer(Answer::Joined(Ok(joined.protocol_name("cooperative-sticky".to_owned()))));
        assert_eq!(matches!(actions[..], [Action::Forget, Action::Lose(Some(Loss::Skipped))]), lost, "{actions:?}");
        bench.membership.released();
        assert_eq!(joins(&bench.after(SECOND)), lost);
    }
}
