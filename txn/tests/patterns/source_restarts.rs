//! Source tasks that are killed, that change in number, and that share a positions topic.

use fencepost_client::{ErrorClass, Record};
use fencepost_harness::{Proxy, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{PositionStore, SourceWriter, TransactionalProducer};

use crate::child::Child;
use crate::source::{position, write};
use crate::stage::{NO_TIMEOUT, after, all, before, compacted_topic, connect, numbers, open_ids, sorted_numbers};

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_load_killed_again_and_again_writes_each_record_once(cluster) {
        let (client, proxy) = (connect(cluster.bootstrap()).await, Proxy::start(cluster).await);
        let traps =
            [before::<ProduceRequest>, after::<ProduceRequest>, before::<EndTxnRequest>, after::<EndTxnRequest>];
        for kind in ["topic", "group"] {
            let (name, topic) = (unique("ledger"), cluster.topic(1).await);
            let order = format!("load {name} {kind} {} {topic} 125", compacted_topic(cluster).await);
            let mut late = Vec::new();
            for trap in traps {
                let (trap, mut child) = (trap(&proxy, 2), Child::spawn(&proxy.bootstrap()));
                child.tell(&order).await;
                let held = trap.await;
                child.kill().await;
                // The request of the run before arrives while this one's transaction is open.
                for request in std::mem::replace(&mut late, vec![held]) {
                    request.await;
                }
            }
            Child::spawn(&cluster.bootstrap()).ask(&order).await;
            assert_eq!(open_ids(&client, &name).await, [""; 0]);
            assert_eq!(numbers(cluster, &topic).await, all(0..125), "{kind}");
        }
    }

    async fn a_new_task_count_fences_every_task_of_the_old_one(cluster) {
        let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        let (client, name) = (connect(proxy.bootstrap()).await, unique("ledger"));
        let builder = SourceWriter::builder(&client, &name, PositionStore::topic(compacted_topic(cluster).await));
        let builder = builder.transaction_timeout(NO_TIMEOUT);
        let start = async |task, count| builder.clone().task(task, count).start().await.unwrap();

        let (mut next, mut last) = (0, start(2, 3).await);
        for count in [1, 3, 2] {
            write(&mut last, &topic, "wal", next..next + 2).await;
            last.commit().await.unwrap();
            write(&mut last, &topic, "wal", next + 2..next + 4).await;
            next += 2;

            let first = start(0, count).await;
            assert_eq!(position(&first, "wal"), Some(&*next.to_string()));
            let mut error = last.commit().await.unwrap_err();
            if error.class() == ErrorClass::Abortable {
                error = async { last.abort().await?; last.send(&topic, Record::new("99")).await }.await.unwrap_err();
            }
            assert_eq!(error.class(), ErrorClass::Fenced, "{error}");

            // Later tasks of the same count fence only their own predecessor.
            proxy.forget_seen();
            last = start(count - 1, count).await;
            let inits = proxy.seen::<InitProducerIdRequest>().into_iter();
            let mut taken: Vec<_> = inits.filter_map(|(_, init)| init.transactional_id).collect();
            taken.dedup();
            assert_eq!(taken, [format!("{name}-{}-of-{count}", count - 1)]);
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..6));
    }

    async fn tasks_of_one_count_and_other_sources_leave_each_other_alone(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (name, store) = (unique("ledger"), PositionStore::topic(compacted_topic(cluster).await));
        let mut writers = Vec::new();
        for (name, (task, count), key) in [(&name, (0, 2), 0), (&name, (1, 2), 1), (&format!("{name}-eu"), (0, 1), 2)] {
            let builder = SourceWriter::builder(&client, name, store.clone());
            let mut writer = builder.task(task, count).start().await.unwrap();
            write(&mut writer, &topic, &key.to_string(), key..key + 1).await;
            writers.push(writer);
        }
        for writer in &mut writers {
            writer.commit().await.unwrap();
        }
        let positions = SourceWriter::builder(&client, &name, store).positions().await.unwrap();
        assert_eq!(Vec::from_iter(positions.keys()), ["0", "1"]);
        assert_eq!(sorted_numbers(cluster, &topic).await, all(0..3));
    }

    async fn the_read_waits_for_another_tasks_open_transaction(cluster) {
        let (topic, positions) = (cluster.topic(1).await, compacted_topic(cluster).await);
        let proxy = Proxy::start(cluster).await;
        let client = connect(proxy.bootstrap()).await;
        let builder = SourceWriter::builder(&client, unique("ledger"), PositionStore::topic(&positions));
        let mut writer = builder.clone().start().await.unwrap();

        let other = TransactionalProducer::builder(&client, unique("other")).transaction_timeout(NO_TIMEOUT);
        let open = other.init().await.unwrap().begin().await.unwrap();
        open.send(&positions, Record::new("elsewhere").key("another task's")).await.unwrap().await.unwrap();
        write(&mut writer, &topic, "wal", 0..2).await;
        writer.commit().await.unwrap();

        let committed_reads = proxy.on::<FetchRequest>().when(|fetch| fetch.isolation_level == 1).rewrite_reply(|_| ());
        let mut starting = std::pin::pin!(builder.start());
        tokio::select! {
            started = &mut starting => panic!("it read past an open transaction: {started:?}"),
            () = committed_reads.hit_times(2) => open.abort().await.unwrap(),
        }
        assert_eq!(position(&starting.await.unwrap(), "wal"), Some("2"));
    }
}
