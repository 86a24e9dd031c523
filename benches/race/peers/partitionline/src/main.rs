//! partitionline, with `try_send` on one connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use partitionline::{
    Acks, Compression, Consumer, ConsumerConfig, Error, IsolationLevel, ProduceRecord, Producer, ProducerConfig,
};
use race_workload::{BATCH_BYTES, Job, Result, Tally};

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if job.consume {
        return job.run(|records, tally| runtime.block_on(consume(&job, records, tally)));
    }

    let compression = match job.codec.as_str() {
        "none" => Compression::None,
        "gzip" => Compression::Gzip,
        "snappy" => Compression::Snappy,
        "lz4" => Compression::Lz4,
        other => return Err(format!("partitionline has no codec {other:?}").into()),
    };
    let config = ProducerConfig::bootstrap([&job.bootstrap])
        .transactional_id(&job.topic)
        .acks(Acks::All)
        .compression(compression)
        .linger(job.linger)
        .batch_bytes(BATCH_BYTES)
        .retry_backoff(Duration::from_millis(1))
        .connections(1);
    let producer = runtime.block_on(Producer::new(config))?;
    runtime.block_on(producer.init_transactions())?;
    job.run(|records, tally| runtime.block_on(produce(&job, &producer, records, tally)))
}

async fn produce(job: &Job, producer: &Producer, records: usize, tally: &mut Tally) -> Result<()> {
    let topic: Arc<str> = job.topic.as_str().into();
    for transaction in job.transactions(records) {
        let begun = Instant::now();
        producer.begin_transaction().await?;
        for (key, value) in transaction.clone().map(|index| job.corpus.record(index)) {
            let record = || {
                let mut record = ProduceRecord::to(topic.clone()).value(Bytes::from_static(value));
                record.key = key.map(Bytes::from_static);
                record
            };
            // Yielding in place of this sleep would spin, and the spinning would count as the client's CPU.
            while let Err(error) = producer.try_send(record()) {
                match error {
                    Error::QueueFull => tokio::time::sleep(Duration::from_millis(1)).await,
                    error => return Err(error.into()),
                }
            }
        }
        producer.commit_transaction().await?;
        tally.committed(transaction.len(), begun);
    }
    Ok(())
}

async fn consume(job: &Job, records: usize, tally: &mut Tally) -> Result<()> {
    let config = ConsumerConfig::bootstrap([&job.bootstrap]);
    let config = config.isolation(IsolationLevel::ReadCommitted).max_partition_fetch_bytes(1 << 20);
    let mut consumer = Consumer::new(config).await?;
    consumer.assign_topic(&job.topic, 0).await?;
    while tally.records < records {
        for record in &consumer.fetch().await? {
            tally.touch(record.value().unwrap_or_default());
        }
    }
    Ok(())
}
