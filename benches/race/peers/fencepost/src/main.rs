//! fencepost, with its default settings and the system allocator.

use std::ops::Range;
use std::time::Instant;

use fencepost::{Client, Consumer, Record, Topic, TransactionWriter, TransactionalProducer};
use race_workload::{Corpus, Job, Result, Tally};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let mut runtime = if job.tasks == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.enable_all().build()?;
    let client = runtime.block_on(Client::connect(&job.bootstrap))?;
    if job.consume {
        return job.run(|records, tally| runtime.block_on(consume(&job, &client, records, tally)));
    }

    let topic = runtime.block_on(client.topic(&job.topic))?;
    let builder = TransactionalProducer::builder(&client, &job.topic);
    let producer = runtime.block_on(builder.compression(job.codec.parse()?).linger(job.linger).init())?;
    job.run(|records, tally| runtime.block_on(produce(&job, &producer, &topic, records, tally)))
}

async fn produce(
    job: &Job,
    producer: &TransactionalProducer,
    topic: &Topic,
    records: usize,
    tally: &mut Tally,
) -> Result<()> {
    for transaction in job.transactions(records) {
        let begun = Instant::now();
        let txn = producer.begin().await?;
        let shares = job.shares(transaction.clone());
        let writes = shares.map(|share| write(txn.writer(), topic.clone(), job.corpus, share, job.awaited));
        if job.tasks == 1 {
            for write in writes {
                write.await?;
            }
        } else {
            writes.collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<()>>()?;
        }
        txn.commit().await?;
        tally.committed(transaction.len(), begun);
    }
    Ok(())
}

async fn write(txn: TransactionWriter, topic: Topic, corpus: Corpus, share: Range<usize>, awaited: bool) -> Result<()> {
    let records = share.map(|index| corpus.record(index)).map(|(key, value)| Record::from_parts(key, Some(value)));
    if awaited {
        let mut deliveries = Vec::with_capacity(records.len());
        for record in records {
            deliveries.push(txn.send(&topic, record).await?);
        }
        for delivery in deliveries {
            delivery.await?;
        }
    } else {
        for record in records {
            txn.enqueue(&topic, record).await?;
        }
    }
    Ok(())
}

async fn consume(job: &Job, client: &Client, records: usize, tally: &mut Tally) -> Result<()> {
    let mut consumer = Consumer::builder(client).assign([job.topic.as_str()]).await?;
    while tally.records < records {
        let batch = consumer.recv().await?.ok_or("the consumer ended")?;
        for record in batch.records() {
            tally.touch(record.value().unwrap_or_default());
        }
    }
    Ok(())
}
