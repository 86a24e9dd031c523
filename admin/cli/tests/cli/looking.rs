//! `list`, `describe` and `describe-producers`, in their own spelling and in that of `kafka-transactions.sh`.

use fencepost_harness::{Cluster, Flavor, RawProducer, on_every_broker, unique};
use serde_json::{Value, json};

use crate::program::{prepare, run};

async fn listed(cluster: &Cluster, flags: &[&str]) -> Vec<Value> {
    let rows = run(cluster, &[&["list", "--json"], flags].concat()).await.exits(0).json();
    rows.as_array().unwrap().iter().map(|row| row["transactional_id"].clone()).collect()
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn list_and_describe_show_what_the_coordinator_holds(cluster) {
        let (topic, job) = (cluster.topic(1).await, unique("billing"));
        let (open, idle) = (format!("{job}-0"), format!("{job}-1"));
        let token = prepare(cluster, &topic, &open, "a\n").await;
        let writer = run(cluster, &["status", &token, "--json"]).await.exits(0).json();
        RawProducer::init(&cluster.bootstrap(), &idle).await;

        let ongoing = run(cluster, &["list", "--prefix", &job, "--state", "ongoing", "--json"]).await.exits(0).json();
        let row = json!({
            "transactional_id": open,
            "producer_id": writer["producer_id"],
            "state": "Ongoing",
            "coordinator": 1,
        });
        assert_eq!(ongoing, json!([row]));
        assert_eq!(listed(cluster, &["--prefix", &job, "--duration-filter", "-1"]).await, [json!(open), json!(idle)]);
        assert_eq!(listed(cluster, &["--prefix", &job, "--duration-filter", "1"]).await, [json!(open)]);
        assert!(listed(cluster, &["--prefix", &job, "--older-than", "1h"]).await.is_empty());
        let pattern = ["--transactional-id-pattern", &format!("{job}-[1-9]")];
        if cluster.flavor() == Flavor::Kafka39 {
            run(cluster, &["list", pattern[0], pattern[1]]).await.exits(1).says("Kafka 4.1");
        } else {
            assert_eq!(listed(cluster, &pattern).await, [json!(idle)]);
            run(cluster, &["list", pattern[0], "("]).await.exits(2).says("regular expression");
        }

        let described = run(cluster, &["describe", "no-such-id", "--transactional-id", &open, "--json"]).await;
        let described = &described.exits(1).says("\"no-such-id\" does not exist").json()[0];
        assert_eq!(described["producer_epoch"], writer["producer_epoch"]);
        assert_eq!(described["timeout_ms"], 900_000);
        assert_eq!(described["partitions"], json!([{ "topic": topic, "partition": 0 }]));
        let table = run(cluster, &["describe", &open, &idle]).await.exits(0).stdout;
        assert!([&format!("{topic}[0]"), " in 1", "Empty"].iter().all(|cell| table.contains(cell)), "{table}");
        run(cluster, &["commit", &token]).await.exits(0);
    }
}

on_every_broker! {
    async fn describe_producers_shows_where_a_transaction_starts(cluster) {
        let topic = cluster.topic(2).await;
        let mut writer = RawProducer::init(&cluster.bootstrap(), &unique("billing")).await;
        writer.add_partition(&topic, 1).await.unwrap();
        writer.produce(&topic, 1, &["a", "b"]).await.unwrap();
        for flags in [&[][..], &["--broker-id", "1", "--partition", "1"]] {
            let rows = run(cluster, &[&["describe-producers", "--topic", &topic, "--json"], flags].concat()).await;
            let rows = rows.exits(0).json();
            let keys = ["topic", "partition", "producer_id", "producer_epoch", "start_offset", "last_sequence"];
            let shown: Value = keys.map(|key| rows[0][key].clone()).into();
            assert_eq!((shown, &rows[1]), (json!([topic, 1, writer.producer_id, writer.epoch, 0, 1]), &Value::Null));
        }
        let beyond = ["describe-producers", "--topic", &topic, "--partition", "2"];
        run(cluster, &beyond).await.exits(1).says("no partition 2");
        run(cluster, &["describe-producers", "--topic", "no-such-topic"]).await.exits(1).says("does not exist");
    }
}

#[fencepost_harness::test]
async fn kafka_2_8_cannot_list_or_describe_and_is_told_what_works() {
    let cluster = Cluster::shared(Flavor::Kafka28).await;
    run(cluster, &["list"]).await.exits(1).says("needs Kafka 3.0");
    run(cluster, &["describe", "billing"]).await.exits(1).says("`stuck` work on 2.8");
}
