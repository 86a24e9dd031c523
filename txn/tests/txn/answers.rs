//! What each answer of a broker leads to. The proxy gives the answers.

use std::time::Duration;

use fencepost_client::{ErrorClass, ErrorKind, Outcome, Record};
use fencepost_harness::{Flavor, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::Token;

use crate::stage::{NOTHING, SHORT, Stage, fails, says};

on_every_broker! {
    async fn passing_failures_are_met_by_the_same_request(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.producer().await.begin().await.unwrap();
        stage.proxy.on::<ProduceRequest>().once().drop_request();
        stage.proxy.on::<EndTxnRequest>().once().drop_request();
        let mut rules = Vec::new();
        for code in [ErrorCode::REQUEST_TIMED_OUT, ErrorCode::CONCURRENT_TRANSACTIONS] {
            rules.extend([stage.refuse_a_produce(code), stage.refuse_an_end(code), stage.refuse_offsets(code)]);
        }
        let of_leaders = [
            ErrorCode::NOT_LEADER_OR_FOLLOWER,
            ErrorCode::NOT_ENOUGH_REPLICAS,
            ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ];
        rules.extend(of_leaders.map(|code| stage.refuse_a_produce(code)));
        let of_coordinators =
            [ErrorCode::NOT_COORDINATOR, ErrorCode::COORDINATOR_NOT_AVAILABLE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS];
        for code in of_coordinators {
            rules.extend([stage.refuse_an_end(code), stage.refuse_offsets(code)]);
        }
        txn.enqueue(&stage.topic, Record::new("a")).await.unwrap();
        stage.send_offset(&txn, 7);
        txn.commit().await.unwrap();
        assert!(rules.iter().all(|rule| rule.hits() == 1));
        assert_eq!((stage.batches(), stage.decisions()), (vec![(0, 0, 1); 7], vec![true; 7]));
        assert_eq!((stage.committed().await, stage.group_offset().await), (vec!["a".to_owned()], Some(7)));
    }

    async fn a_duplicate_counts_as_stored_at_an_unknown_offset(cluster) {
        let stage = Stage::new(cluster).await;
        stage.proxy.on::<ProduceRequest>().once().drop_reply();
        stage.refuse_a_produce(ErrorCode::DUPLICATE_SEQUENCE_NUMBER);
        let txn = stage.producer().await.begin().await.unwrap();
        assert_eq!(txn.send(&stage.topic, Record::new("a")).await.unwrap().await.unwrap().offset(), None);
        let token = txn.prepare().await.unwrap().token().clone();
        assert_eq!((token.record_count(), token.partitions()[0].offsets()), (1, None));
        stage.resume(&token).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn a_refused_write_aborts_the_transaction_and_the_producer_goes_on(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let of_records = [
            ErrorCode::INVALID_PRODUCER_EPOCH,
            ErrorCode::INVALID_TXN_STATE,
            ErrorCode::TRANSACTION_ABORTABLE,
            ErrorCode::UNKNOWN_PRODUCER_ID,
            ErrorCode::INVALID_RECORD,
            ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        ];
        let of_offsets =
            [ErrorCode::GROUP_AUTHORIZATION_FAILED, ErrorCode::ILLEGAL_GENERATION, ErrorCode::UNKNOWN_MEMBER_ID];
        for code in of_records.into_iter().chain(of_offsets) {
            let txn = stage.open(&producer, &["x"]).await;
            if of_records.contains(&code) { stage.refuse_a_produce(code) } else { stage.refuse_offsets(code) };
            txn.enqueue(&stage.topic, Record::new("y")).await.unwrap();
            stage.send_offset(&txn, 7);
            assert_eq!(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)).code(), Some(code));
        }
        assert!(!stage.decisions().contains(&true));
        stage.commit(&producer, &["a"]).await;
        assert_eq!((stage.committed().await, stage.group_offset().await), (vec!["a".to_owned()], None));
    }

    async fn a_commit_that_is_called_abortable_is_aborted(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        stage.refuse_an_end(ErrorCode::TRANSACTION_ABORTABLE);
        assert_eq!(stage.begin(&producer, &["x"]).await.commit().await.unwrap_err().class(), ErrorClass::Abortable);
        stage.commit(&producer, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn a_batch_that_is_too_large_is_split_and_only_a_record_that_is_fails(cluster) {
        let stage = Stage::new(cluster).await;
        let topic = cluster.topic_with(1).set("max.message.bytes", 500).create().await;
        let producer = stage.builder().linger(SHORT).init().await.unwrap();
        let values: Vec<_> = (0..40).map(|n| format!("{n:050}")).collect();
        let txn = producer.begin().await.unwrap();
        txn.enqueue_all(&topic, &values.iter().map(Record::new).collect::<Vec<_>>()).await.unwrap();
        txn.commit().await.unwrap();

        let txn = producer.begin().await.unwrap();
        txn.enqueue_all(&topic, &[Record::new("x"), Record::new(&[0; 600])]).await.unwrap();
        let error = fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        says(error, "max.message.bytes");
        assert_eq!(cluster.committed_values(&topic).await, values);
    }

    async fn the_coordinators_three_ways_of_fencing_end_the_producer(cluster) {
        let stage = Stage::new(cluster).await;
        let codes =
            [ErrorCode::PRODUCER_FENCED, ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_PRODUCER_ID_MAPPING];
        for code in codes {
            let producer = stage.producer().await;
            let txn = producer.begin().await.unwrap();
            stage.send_offset(&txn, 7);
            stage.refuse_an_end(code);
            assert_eq!(txn.commit().await.unwrap_err().class(), ErrorClass::Fenced);
            assert_eq!(fails(producer.begin().await, ErrorClass::Fenced, None).code(), Some(code));
        }
        stage.fence().await;
        assert_eq!((stage.renewals(), stage.group_offset().await), (vec![], None));
    }

    async fn what_a_setting_or_a_right_forbids_is_fatal(cluster) {
        let stage = Stage::new(cluster).await;
        let too_long = stage.builder().transaction_timeout(Duration::from_secs(86_400)).init().await;
        says(fails(too_long, ErrorClass::Fatal, None), "transaction.max.timeout.ms");
        let codes = [
            (ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "ACL on the transactional id"),
            (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, "ACL on the cluster"),
            (ErrorCode::UNSUPPORTED_VERSION, "UNSUPPORTED_VERSION"),
        ];
        for (code, words) in codes {
            let producer = stage.producer().await;
            stage.refuse_a_produce(code);
            let txn = stage.begin(&producer, &["x"]).await;
            says(fails(txn.commit().await, ErrorClass::Fatal, Some(Outcome::Aborted)), words);
            let txn = stage.open(&producer, &["y"]).await;
            stage.refuse_an_end(code);
            says(fails(txn.commit().await, ErrorClass::Fatal, Some(Outcome::Unknown)), words);
        }
        stage.fence().await;
        assert_eq!(stage.committed().await, NOTHING);
    }
}

on_all_brokers_at_once! {
    async fn a_strange_answer_to_a_commit_is_unknown_and_carries_the_token(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let txn = stage.open(&stage.producer().await, &["a", "b"]).await;
        let is_recent = matches!(cluster.flavor(), Flavor::V2 | Flavor::V1);
        stage.refuse_an_end(if is_recent { ErrorCode::INVALID_TXN_STATE } else { ErrorCode::UNKNOWN_SERVER_ERROR });
        let error = fails(txn.commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        stage.resume(Token::from_error(&error).unwrap()).commit().await.unwrap();
        assert_eq!((stage.committed().await, stage.decisions()), (vec!["a".to_owned(), "b".to_owned()], vec![true]));
    }
}
