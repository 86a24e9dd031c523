//! Copies one topic to another, and serves the client's metrics to Prometheus meanwhile.
//!
//! `cargo run --example prometheus -- localhost:9092 words shouts 127.0.0.1:9464`, then `curl 127.0.0.1:9464/metrics`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use fencepost::{Client, Error, Latency, Metrics, Pipeline, Record};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, servers, from, to, listen] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: prometheus HOST:PORT FROM_TOPIC TO_TOPIC LISTEN_HOST:PORT".into());
    };
    let client = Client::connect(servers).await?;
    let mut failures = client.failures();
    tokio::spawn(async move {
        while let Some(failure) = failures.recv().await {
            eprintln!("{:?}: {}", failure.activity, failure.error);
        }
    });
    let (listener, scraped) = (TcpListener::bind(listen).await?, client.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(tokio::time::timeout(Duration::from_secs(5), answer(stream, scraped.clone())));
        }
    });

    let to = &client.topic(to).await?;
    let copy = Pipeline::new(&client, "copying", "copying-0");
    copy.run_until([from], tokio::signal::ctrl_c(), |batch, output| async move {
        for record in batch.records() {
            output.enqueue(to, Record::from_parts(record.key(), record.value())).await?;
        }
        Ok::<_, Error>(())
    })
    .await?;
    Ok(())
}

/// Answers any HTTP request with the metrics. A service would add a route to the server that it has.
async fn answer(mut stream: TcpStream, client: Client) -> std::io::Result<()> {
    let mut head = BufReader::new((&mut stream).take(16 << 10)).lines();
    while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let text = render(&client.metrics());
    let head =
        format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close", text.len());
    stream.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{text}").as_bytes()).await
}

fn render(metrics: &Metrics) -> String {
    let mut page = Page::default();
    for broker in &metrics.brokers {
        let labels = &label("address", &broker.address);
        page.gauge("broker_connections", labels, broker.connections);
        page.counter("broker_connects", labels, broker.connects);
        page.counter("broker_connect_failures", labels, broker.connect_failures);
        page.counter("broker_disconnects", labels, broker.disconnects);
        page.counter("broker_timeouts", labels, broker.timeouts);
        page.counter("broker_requests", labels, broker.requests);
        page.gauge("broker_in_flight", labels, broker.in_flight);
        page.counter("broker_sent_bytes", labels, broker.bytes_sent);
        page.counter("broker_received_bytes", labels, broker.bytes_received);
        page.counter("broker_throttled_seconds", labels, broker.throttled.as_secs_f64());
        page.histogram("broker_request_seconds", labels, &broker.request_latency);
    }
    for producer in &metrics.producers {
        let id = label("transactional_id", producer.transactional_id.as_deref().unwrap_or_default());
        let labels = &format!("{},{id}", label("producer", producer.number));
        page.counter("producer_records", labels, producer.records);
        page.counter("producer_batches", labels, producer.batches);
        page.counter("producer_bytes", labels, producer.bytes);
        page.counter("producer_failed_records", labels, producer.failed_records);
        page.counter("producer_retries", labels, producer.retries);
        page.gauge("producer_in_flight", labels, producer.in_flight);
        page.gauge("producer_buffer_used_bytes", labels, producer.buffer_used);
        page.gauge("producer_buffer_size_bytes", labels, producer.buffer_size);
        page.gauge("producer_waiting_sends", labels, producer.waiting_sends);
        page.histogram("producer_delivery_seconds", labels, &producer.delivery_latency);
        page.counter("producer_commits", labels, producer.commits);
        page.counter("producer_aborts", labels, producer.aborts);
        page.counter("producer_unresolved", labels, producer.unresolved);
        page.histogram("producer_commit_seconds", labels, &producer.commit_latency);
    }
    for consumer in &metrics.consumers {
        let group = label("group", consumer.group.as_deref().unwrap_or_default());
        let labels = &format!("{},{group}", label("consumer", consumer.number));
        page.counter("consumer_records", labels, consumer.records);
        page.counter("consumer_batches", labels, consumer.batches);
        page.counter("consumer_bytes", labels, consumer.bytes);
        page.counter("consumer_retries", labels, consumer.retries);
        page.gauge("consumer_in_flight", labels, consumer.in_flight);
        page.gauge("consumer_buffer_used_bytes", labels, consumer.buffer_used);
        page.counter("consumer_rebalances", labels, consumer.rebalances);
        page.counter("consumer_failed_commits", labels, consumer.failed_commits);
        page.histogram("consumer_commit_seconds", labels, &consumer.commit_latency);
        for one in &consumer.partitions {
            if let Some(lag) = one.lag {
                let place = format!("{},{}", label("topic", &one.topic), label("partition", one.partition));
                page.gauge("consumer_lag", &format!("{labels},{place}"), lag);
            }
        }
    }
    page.0.into_values().collect()
}

fn label(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

/// The lines of each metric, which the format wants together.
#[derive(Default)]
struct Page(BTreeMap<String, String>);

impl Page {
    fn counter(&mut self, name: &str, labels: &str, value: impl Display) {
        self.sample((&format!("{name}_total"), "counter"), "", labels, value);
    }

    fn gauge(&mut self, name: &str, labels: &str, value: impl Display) {
        self.sample((name, "gauge"), "", labels, value);
    }

    fn histogram(&mut self, name: &str, labels: &str, latency: &Latency) {
        let metric = (name, "histogram");
        for (bound, count) in latency.buckets() {
            self.sample(metric, "_bucket", &format!("{labels},{}", label("le", bound.as_secs_f64())), count);
        }
        self.sample(metric, "_bucket", &format!("{labels},{}", label("le", "+Inf")), latency.count());
        self.sample(metric, "_sum", labels, latency.sum().as_secs_f64());
        self.sample(metric, "_count", labels, latency.count());
    }

    fn sample(&mut self, (name, kind): (&str, &str), suffix: &str, labels: &str, value: impl Display) {
        let lines = self.0.entry(name.to_owned()).or_insert_with(|| format!("# TYPE fencepost_{name} {kind}\n"));
        lines.push_str(&format!("fencepost_{name}{suffix}{{{labels}}} {value}\n"));
    }
}
