//! A live writer whose transaction is ended behind its back: by id, by a timeout, or by a successor.

use fencepost_client::{ErrorClass, Outcome, Record};
use fencepost_harness::{Cluster, Flavor, RawProducer, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_txn::{ResumeById, Token, Transaction, resume_by_id};

use crate::stage::{BRIEF, NOTHING, Stage, fails};

fn by_id(stage: &Stage<'_>, txn: &Transaction) -> ResumeById {
    resume_by_id(&stage.other, &stage.id, txn.producer_id(), txn.producer_epoch())
}

async fn write_to_the_second_partition(stage: &Stage<'_>, txn: &Transaction) {
    txn.enqueue(&stage.topic, Record::new("b").partition(1)).await.unwrap();
}

on_every_broker! {
    async fn an_abort_by_id_shuts_a_live_writer_out(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a"]).await;
        by_id(&stage, &txn).abort().await.unwrap();
        write_to_the_second_partition(&stage, &txn).await;
        assert_eq!(txn.commit().await.unwrap_err().outcome(), Some(Outcome::Aborted));
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn a_fenced_transaction_gets_no_token(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a", "b"]).await;
        stage.fence().await;
        let error = fails(txn.prepare().await, ErrorClass::Fenced, Some(Outcome::Aborted));
        assert!(Token::from_error(&error).is_none());
    }
}

on_every_broker! {
    [v1, kafka39]
    async fn after_a_commit_by_id_the_writer_commits_the_rest(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a"]).await;
        by_id(&stage, &txn).commit().await.unwrap();
        write_to_the_second_partition(&stage, &txn).await;
        txn.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn after_a_commit_by_id_an_abort_of_the_rest_is_a_tear(cluster) {
        for by_failure in [false, true] {
            let stage = Stage::new(cluster).await;
            let txn = stage.open(&stage.producer().await, &["a"]).await;
            by_id(&stage, &txn).commit().await.unwrap();
            write_to_the_second_partition(&stage, &txn).await;
            txn.flush().await.unwrap();
            if by_failure {
                txn.enqueue(&stage.topic, Record::new("refused").partition(0)).await.unwrap();
            }
            let ended = if by_failure { txn.commit().await } else { txn.abort().await };
            fails(ended, ErrorClass::Fatal, Some(Outcome::Torn));
            assert_eq!(stage.committed().await, ["a"]);
        }
    }

    async fn after_another_tools_abort_the_writer_aborts_the_rest(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let txn = stage.open(&producer, &["a"]).await;
        let bootstrap = cluster.bootstrap();
        let mut tool = RawProducer::assume(&bootstrap, &stage.id, txn.producer_id(), txn.producer_epoch());
        tool.complete(false).await;
        write_to_the_second_partition(&stage, &txn).await;
        fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        stage.commit(&producer, &["c"]).await;
        assert_eq!(stage.committed().await, ["c"]);
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_writer_whose_later_records_miss_a_commit_by_id_hears_that_it_is_torn(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a"]).await;
        by_id(&stage, &txn).commit().await.unwrap();
        stage.reach("CompleteCommit").await;
        txn.enqueue(&stage.topic, Record::new("b").partition(0)).await.unwrap();
        fails(txn.commit().await, ErrorClass::Fatal, Some(Outcome::Torn));
        assert_eq!(stage.committed().await, ["a"]);
    }
}

on_all_brokers_at_once! {
    async fn a_transaction_that_has_timed_out_gets_no_token(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.builder().transaction_timeout(BRIEF).init().await.unwrap();
        let txn = stage.open(&producer, &["x", "y"]).await;
        assert_eq!(stage.committed().await, NOTHING);
        let class = if stage.is_v2() { ErrorClass::Abortable } else { ErrorClass::Fenced };
        let error = fails(txn.prepare().await, class, Some(Outcome::Aborted));
        assert!(Token::from_error(&error).is_none());
    }
}

#[fencepost_harness::test]
async fn a_v2_producer_goes_on_although_its_timeout_is_answered_as_a_fencing() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let producer = stage.builder().transaction_timeout(BRIEF).init().await.unwrap();
    for commits in [true, false] {
        let txn = stage.open(&producer, &["x", "y"]).await;
        stage.reach("CompleteAbort").await;
        let fencing = stage.refuse_an_end(ErrorCode::PRODUCER_FENCED);
        if commits {
            fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        } else {
            txn.abort().await.unwrap();
        }
        assert_eq!(fencing.hits(), 1);
    }
    stage.commit(&producer, &["a"]).await;
    assert_eq!(stage.committed().await, ["a"]);
}
