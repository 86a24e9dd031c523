//! A refusal that comes after a commit may have happened.

use fencepost_client::{ErrorClass, Outcome};
use fencepost_harness::on_every_broker;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_txn::Token;

use crate::stage::{NOTHING, SHORT, Stage, fails};

on_every_broker! {
    async fn a_commit_whose_reply_is_lost_and_whose_retry_is_fenced_is_proven_by_the_log(cluster) {
        let stage = Stage::new(cluster).await;
        let replies = stage.proxy.on::<EndTxnRequest>().once().hold_reply();
        let commit = stage.begin(&stage.producer().await, &["a", "b"]).await.commit();
        let lost = replies.held().await;
        stage.fence().await;
        drop(lost);
        commit.await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_commit_that_is_lost_and_whose_retry_is_fenced_is_proven_aborted(cluster) {
        let stage = Stage::new(cluster).await;
        let requests = stage.proxy.on::<EndTxnRequest>().once().hold_request();
        let commit = stage.begin(&stage.producer().await, &["x", "y"]).await.commit();
        let lost = requests.held().await;
        stage.fence().await;
        drop(lost);
        fails(commit.await, ErrorClass::Fenced, Some(Outcome::Aborted));
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn without_a_log_a_refusal_after_an_unanswered_commit_is_unknown(cluster) {
        let codes = [
            ErrorCode::PRODUCER_FENCED,
            ErrorCode::INVALID_PRODUCER_EPOCH,
            ErrorCode::INVALID_PRODUCER_ID_MAPPING,
            ErrorCode::INVALID_TXN_STATE,
            ErrorCode::TRANSACTION_ABORTABLE,
        ];
        let stage = Stage::new(cluster).await;
        for (offset, code) in (1..).zip(codes) {
            let txn = stage.producer().await.begin().await.unwrap();
            stage.send_offset(&txn, offset);
            stage.proxy.on::<EndTxnRequest>().once().drop_reply();
            stage.refuse_an_end(code);
            let error = fails(txn.commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
            stage.resume(Token::from_error(&error).unwrap()).commit().await.unwrap();
        }
        assert_eq!((stage.group_offset().await, stage.decisions()), (Some(5), vec![true; 10]));
    }

    async fn a_fenced_writer_learns_that_its_token_was_committed(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let prepared = stage.prepare(&producer, &["a", "b"]).await;
        stage.resume(prepared.token()).commit().await.unwrap();
        stage.fence().await;
        prepared.commit().await.unwrap();
        fails(producer.begin().await, ErrorClass::Fenced, None);
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_writer_cannot_abort_what_its_token_has_committed(cluster) {
        let stage = Stage::new(cluster).await;
        let prepared = stage.prepare(&stage.producer().await, &["a", "b"]).await;
        stage.resume(prepared.token()).commit().await.unwrap();
        fails(prepared.abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
        assert_eq!(stage.committed().await, ["a", "b"]);
    }
}

on_all_brokers_at_once! {
    async fn a_commit_without_any_answer_is_unknown_and_blocks_the_next_transaction(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let producer = stage.producer().await;
        let txn = stage.open(&producer, &["a", "b"]).await;
        let silence = stage.proxy.on::<EndTxnRequest>().swallow_request();
        let error = fails(txn.commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        silence.remove();
        fails(producer.begin().await, ErrorClass::Fatal, Some(Outcome::Open));
        producer.close().await.unwrap();
        assert!(!stage.decisions().contains(&false));
        stage.resume(Token::from_error(&error).unwrap()).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_commit_whose_replies_are_all_lost_is_proven_by_the_log(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let txn = stage.open(&stage.producer().await, &["a", "b"]).await;
        stage.proxy.on::<EndTxnRequest>().drop_reply();
        txn.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }
}
