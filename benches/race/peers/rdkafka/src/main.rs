//! rdkafka, through its leanest types: `BaseProducer` and `BaseConsumer`.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use race_workload::{BATCH_BYTES, Job, Result, Tally};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList, bindings};

const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &job.bootstrap).set("retry.backoff.ms", "1").set("socket.nagle.disable", "true");

    if job.consume {
        config
            .set("group.id", &job.topic)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("fetch.queue.backoff.ms", "1");
        // Closing a consumer is not part of the job, so both stay open.
        let mut consumers = Vec::new();
        return job.run(|records, tally| {
            consumers.push(consume(&job, config.create()?, records, tally)?);
            Ok(())
        });
    }

    config
        .set("transactional.id", &job.topic)
        .set("compression.type", &job.codec)
        .set("linger.ms", job.linger.as_millis().to_string())
        .set("batch.size", BATCH_BYTES.to_string());
    if job.per_millisecond > 0 {
        let producer: ThreadedProducer<_> = config.create_with_context(Latencies::default())?;
        producer.init_transactions(PATIENCE)?;
        return job.run(|records, tally| pace(&job, &producer, records, tally));
    }
    let producer: BaseProducer = config.set("delivery.report.only.error", "true").create()?;
    producer.init_transactions(PATIENCE)?;
    job.run(|records, tally| produce(&job, &producer, records, tally))
}

fn produce(job: &Job, producer: &BaseProducer, records: usize, tally: &mut Tally) -> Result<()> {
    for transaction in job.transactions(records) {
        let begun = Instant::now();
        producer.begin_transaction()?;
        if job.tasks == 1 {
            write(job, producer, transaction.clone())?;
        } else {
            thread::scope(|scope| {
                let shares = job.shares(transaction.clone());
                let threads: Vec<_> = shares.map(|share| scope.spawn(|| write(job, producer, share))).collect();
                threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a writer panicked")?)
            })?;
        }
        flush(producer)?;
        producer.commit_transaction(PATIENCE)?;
        tally.committed(transaction.len(), begun);
    }
    Ok(())
}

fn write(job: &Job, producer: &BaseProducer, share: Range<usize>) -> Result<()> {
    for (key, value) in share.map(|index| job.corpus.record(index)) {
        let mut record = BaseRecord::<[u8], [u8]>::to(&job.topic).payload(value);
        record.key = key;
        while let Err((error, refused)) = producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            producer.poll(Duration::from_millis(1));
            record = refused;
        }
    }
    Ok(())
}

/// The wrapper's flush, which its commit calls, waits in steps of 100 ms. librdkafka's own returns at once.
fn flush(producer: &BaseProducer) -> Result<()> {
    // SAFETY: the handle is valid for as long as `producer` is, and librdkafka's calls are thread-safe.
    match unsafe { bindings::rd_kafka_flush(producer.client().native_ptr(), PATIENCE.as_millis() as i32) } {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        error => Err(KafkaError::Flush(error.into()).into()),
    }
}

#[derive(Default)]
struct Latencies(Mutex<Vec<Duration>>);

impl ClientContext for Latencies {}

impl ProducerContext for Latencies {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Instant>) {
        if let (Ok(_), Ok(mut latencies)) = (result, self.0.lock()) {
            latencies.push(sent.elapsed());
        }
    }
}

fn pace(job: &Job, producer: &ThreadedProducer<Latencies>, records: usize, tally: &mut Tally) -> Result<()> {
    producer.begin_transaction()?;
    for (due, tick) in job.ticks(0..records) {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        for (_, value) in tick.map(|index| job.corpus.record(index)) {
            let record = BaseRecord::<[u8], _, _>::with_opaque_to(&job.topic, Box::new(Instant::now()));
            producer.send(record.payload(value)).map_err(|(error, _)| error)?;
        }
    }
    producer.commit_transaction(PATIENCE)?;
    let mut latencies = producer.context().0.lock().map_err(|_| "a report panicked")?;
    latencies.drain(..).for_each(|latency| tally.took(1, latency));
    Ok(())
}

fn consume(job: &Job, consumer: BaseConsumer, records: usize, tally: &mut Tally) -> Result<BaseConsumer> {
    let mut partitions = TopicPartitionList::new();
    for partition in 0..job.partitions {
        partitions.add_partition_offset(&job.topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&partitions)?;
    while tally.records < records {
        let message = consumer.poll(PATIENCE).ok_or("no record came")??;
        tally.touch(message.payload().unwrap_or_default());
    }
    // A consumer that stays open must not go on fetching.
    consumer.unassign()?;
    Ok(consumer)
}
