use std::time::Duration;

use super::keys::{SETTINGS, WITHOUT_EFFECT};
use super::{Config, configure_batching};
use crate::producer::Options;
use crate::seam::Internals;
use crate::{Acks, Client, Compression, Consumer, ErrorKind, Producer};

fn options(config: &Config) -> Options {
    let mut options = Options::default();
    configure_batching(&mut options, config);
    options
}

fn refusal(key: &str, value: &str) -> String {
    let error = Config::new().set(key, value).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    format!("{error:?}")
}

#[test]
fn java_and_librdkafka_names_give_the_same_producer() {
    let java =
        "compression.type=lz4\nlinger.ms=0.5\nbuffer.memory=2048\ndelivery.timeout.ms=9000\nmax.request.size=700";
    let librdkafka = "compression.codec = LZ4 \nqueue.buffering.max.ms=.5\nqueue.buffering.max.kbytes=2\n\
                      topic.message.timeout.ms=9000\nMESSAGE_MAX_BYTES=700";
    for document in [java, librdkafka] {
        let config = Config::new().with_properties(document).unwrap();
        let Options { compression, linger, buffer_bytes, delivery_timeout, max_record_bytes, .. } = options(&config);
        assert_eq!((compression, buffer_bytes, max_record_bytes), (Compression::Lz4, 2048, 700));
        assert_eq!((linger, delivery_timeout), (Duration::from_micros(500), Duration::from_secs(9)));
        assert_eq!(config.warnings(), []);
    }
}

#[tokio::test]
async fn a_client_is_built_from_a_config_that_names_its_servers() {
    let config = Config::new().set("client.id", "billing").unwrap();
    let refused = crate::ClientBuilder::from_config(&config).build_lazy().unwrap_err();
    assert_eq!(refused.kind(), crate::ErrorKind::InvalidInput);
    assert!(refused.to_string().contains("no bootstrap server is given"), "{refused}");

    let config = config.set("metadata.broker.list", "127.0.0.1:1,127.0.0.1:2").unwrap();
    let client = crate::ClientBuilder::from_config(&config).build_lazy().unwrap();
    let settings = crate::seam::Internals::settings(&client);
    assert_eq!((settings.bootstrap.len(), settings.client_id.as_str()), (2, "billing"));
}

#[test]
fn quotes_are_dropped_except_from_names() {
    let config = Config::new().with_properties("bootstrap.servers=\"a:1\"\nlinger.ms='7'\ngroup.id='g'").unwrap();
    assert_eq!((config.bootstrap_servers(), config.group_id()), (Some("a:1"), Some("'g'")));
    assert_eq!(options(&config).linger, Duration::from_millis(7));
}

#[test]
fn a_message_timeout_of_zero_is_no_limit() {
    let config = Config::librdkafka().set("message.timeout.ms", "0").unwrap();
    assert!(options(&config).checked().unwrap().delivery_timeout > Duration::from_secs(20 * 86_400));
}

#[tokio::test]
async fn builders_take_what_is_set_and_keep_the_rest() {
    let document = "client.id=billing\nretry.backoff.max.ms=70\nacks=1\ngroup.id=readers\n\
                    isolation.level=READ_UNCOMMITTED\nauto.offset.reset=largest\nfetch.wait.max.ms=123";
    let config = Config::new().with_properties(document).unwrap();
    let builder = Client::builder("127.0.0.1:1").timeout(Duration::from_secs(7));
    let client = builder.config(&config).build_lazy().unwrap();
    assert_eq!((&*client.settings().client_id, client.settings().timeout.as_secs()), ("billing", 7));
    assert_eq!(client.settings().retry_backoff.bounds(), (Duration::from_millis(1), Duration::from_millis(70)));

    assert_eq!(Producer::builder(&client).config(&config).options.acks, Acks::Leader);
    let consumer = format!("{:?}", Consumer::builder(&client).config(&config));
    for expected in ["\"readers\"", "ReadUncommitted", "start: End", "out_of_range: End", "fetch_max_wait: 123ms"] {
        assert!(consumer.contains(expected), "{expected} is not in {consumer}");
    }
}

#[tokio::test]
async fn a_members_settings_are_taken_in_either_spelling() {
    let client = Client::builder("127.0.0.1:1").build_lazy().unwrap();
    let document = "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor, range\n\
                    group.protocol=CONSUMER\ngroup.instance.id=one\nsession.timeout.ms=7000\nclient.rack=east\n\
                    max.poll.interval.ms=8000\nenable.auto.commit=false\nauto.commit.interval.ms=9000";
    let config = Config::new().with_properties(document).unwrap();
    let consumer = format!("{:?}", Consumer::builder(&client).config(&config));
    let names = ["[RoundRobin, Range]", "protocol: Consumer", "Some(\"one\")", "Some(\"east\")", "commit: Some(false)"];
    for expected in names.into_iter().chain(["session_timeout: 7s", "poll_interval: 8s", "commit_interval: 9s"]) {
        assert!(consumer.contains(expected), "{expected} is not in {consumer}");
    }
    assert!(refusal("partition.assignment.strategy", "range,sticky").contains("roundrobin, cooperative-sticky"));
}

#[test]
fn every_partitioner_of_librdkafka_places_keys_as_there() {
    let place = |name: &str, key: Option<&[u8]>| {
        options(&Config::new().set("partitioner", name).unwrap()).partitioner.partition("t", key, 1000)
    };
    // The published hashes: CRC-32 of "123456789", FNV-1a of "a" and of nothing, and Kafka's murmur2 of nothing.
    let (crc, a, nothing) = (0xcbf4_3926_u32 % 1000, 0xe40c_292c_u32 as i32, 0x811c_9dc5_u32 as i32);
    let murmur2_of_nothing = 0x106e_08d9 % 1000;
    assert_eq!(place("consistent", Some(b"123456789")), Some(crc as i32));
    assert_eq!(place("fnv1a_random", Some(b"a")), Some(-a % 1000));
    assert_eq!(place("murmur2_random", Some(b"")), Some(murmur2_of_nothing));
    assert_eq!(place("random", Some(b"a")), None);
    for (name, of_null) in [("consistent", 0), ("murmur2", murmur2_of_nothing), ("fnv1a", -nothing % 1000)] {
        assert_eq!((place(name, None), place(&format!("{name}_random"), None)), (Some(of_null), None), "{name}");
    }
    let preset = options(&Config::librdkafka()).partitioner;
    assert_eq!(preset.partition("t", Some(b"123456789"), 1000), Some(crc as i32));
}

#[test]
fn a_bad_value_is_refused_with_its_key_and_what_is_expected() {
    assert!(refusal("acks", "2").starts_with("acks cannot be \"2\": expected one of all, 1, 0"));
    for value in ["-1", "NaN", "inf", "5ms", "0,5", ""] {
        assert!(refusal("linger.ms", value).contains("expected a number of milliseconds"), "{value}");
    }
    assert!(refusal("partitioner.class", "com.example.ByTenant").contains("Partitioner::custom"));
    let error = Config::new().with_properties("# producer\nbatch.size=16k").unwrap_err();
    assert!(error.to_string().starts_with("cannot use line 2: batch.size cannot be \"16k\""), "{error}");
}

#[test]
fn secrets_in_the_wrong_place_are_not_repeated() {
    let config = Config::new().with_properties("basic.auth.user.info=me:hunter2\nhunter2\npassword=hunter2").unwrap();
    assert_eq!(config.warnings().len(), 3);
    assert_eq!(config.warnings()[2].to_string(), "line 3: unknown key \"pa…\" is ignored");
    let messages = [
        crate::Client::builder("me:hunter2@broker:9092").build_lazy().unwrap_err().to_string(),
        format!("{config:?}"),
        refusal("acks", "all,sasl.password=hunter2"),
        refusal("bootstrap.servers", "me:hunter2@broker:9092"),
        refusal("sasl.password hunter2", ""),
    ];
    assert!(messages.iter().all(|message| !message.contains("hunter2")), "{messages:?}");
}

#[test]
fn warnings_give_the_nearest_name_or_the_reason() {
    let pairs = [("lingr.ms", "5"), ("retries", "3"), ("retries", "4"), ("my.own.key", "1")];
    let config = Config::new().with_pairs(pairs).unwrap().set("enable.auto.commit", "true").unwrap();
    assert_eq!(config.warnings()[3].key(), "enable.auto.commit");
    let config = config.set("enable.auto.commit", "false").unwrap();
    assert_eq!(
        config.warnings().iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "unknown key \"lingr.ms\" is ignored; did you mean linger.ms?",
            "retries is not honoured: a batch is tried until delivery.timeout.ms has passed",
            "unknown key \"my.own.key\" is ignored",
        ]
    );
}

#[test]
fn the_manual_has_a_row_for_each_key_and_no_other() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md")).unwrap();
    let (_, keys) = manual.split_once("## Keys").unwrap();
    let rows: Vec<_> = keys.lines().filter(|line| line.starts_with("| `")).collect();
    let cell = |names: &[&str]| format!("| `{}` |", names.join("`, `"));
    let security = super::security::KEYS.iter().map(|(names, ..)| cell(names));
    let settings = SETTINGS.iter().map(|(names, _)| cell(names)).chain(security);
    let expected: Vec<_> =
        settings.chain(WITHOUT_EFFECT.iter().map(|(names, why)| format!("{} {why} |", cell(names)))).collect();
    for (row, expected) in rows.iter().zip(&expected) {
        assert!(row.starts_with(expected), "the manual has\n{row}\nin place of\n{expected}");
    }
    assert_eq!(rows.len(), expected.len());
}
