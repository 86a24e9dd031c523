//! fencepost, with its default settings and the system allocator.

use std::ops::Range;
use std::time::{Duration, Instant};

use fencepost::{
    Client, Config, Consumer, Delivery, Error, Pipeline, Record, Topic, TransactionWriter, TransactionalProducer,
};
use race_workload::{Corpus, Job, Result, Tally};
use tokio::runtime::Builder;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let mut runtime = if job.tasks == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.enable_all().build()?;
    let client = runtime.block_on(connect(&job))?;
    if job.consume {
        return job.run(|records, tally| runtime.block_on(consume(&job, &client, records, tally)));
    }

    let topic = runtime.block_on(client.topic(&job.topic))?;
    if let Some(input) = &job.input {
        let mut runs = 0..;
        return job.run(|_, tally| {
            let group = format!("{}-{}", job.topic, runs.next().unwrap_or_default());
            runtime.block_on(copy(&client, &group, input, &topic, tally))
        });
    }

    let mut producers = Vec::new();
    for number in 0..job.producers {
        let builder = TransactionalProducer::builder(&client, format!("{}-{number}", job.topic));
        let builder = builder.compression(job.codec.parse()?).linger(job.linger);
        producers.push(&*Box::leak(Box::new(runtime.block_on(builder.init())?)));
    }
    job.run(|records, tally| match producers[..] {
        [producer] if job.per_millisecond > 0 => runtime.block_on(pace(&job, producer, &topic, records, tally)),
        [producer] => runtime.block_on(produce(&job, producer, &topic, job.transactions(records), tally)),
        _ => runtime.block_on(share(&job, &producers, &topic, records, tally)),
    })
}

async fn connect(job: &Job) -> Result<Client> {
    let tls = job.ca.iter().flat_map(|ca| [("security.protocol", "SSL"), ("ssl.ca.location", ca)]);
    Ok(Client::builder(&job.bootstrap).config(&Config::new().with_pairs(tls)?).connect().await?)
}

/// Each producer runs its part of the transactions, as a task of its own.
async fn share(
    job: &Job,
    producers: &[&'static TransactionalProducer],
    topic: &Topic,
    records: usize,
    tally: &mut Tally,
) -> Result<()> {
    let parts = producers.iter().enumerate().map(|(number, &producer)| {
        let (job, topic, mut part) = (job.clone(), topic.clone(), Tally::default());
        let transactions = job.transactions(records).skip(number).step_by(job.producers);
        async move { produce(&job, producer, &topic, transactions, &mut part).await.map(|()| part.records) }
    });
    tally.records = parts.collect::<JoinSet<_>>().join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(())
}

async fn produce(
    job: &Job,
    producer: &TransactionalProducer,
    topic: &Topic,
    transactions: impl Iterator<Item = Range<usize>>,
    tally: &mut Tally,
) -> Result<()> {
    for transaction in transactions {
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

async fn pace(
    job: &Job,
    producer: &TransactionalProducer,
    topic: &Topic,
    records: usize,
    tally: &mut Tally,
) -> Result<()> {
    let txn = producer.begin().await?;
    let (sent, mut waiting) = mpsc::unbounded_channel::<(Instant, Delivery)>();
    let sending = async {
        let sent = sent;
        for (due, tick) in job.ticks(0..records) {
            tokio::time::sleep_until(due.into()).await;
            for (key, value) in tick.map(|index| job.corpus.record(index)) {
                sent.send((Instant::now(), txn.send(topic, Record::from_parts(key, Some(value))).await?))?;
            }
        }
        Result::Ok(())
    };
    let watching = async {
        while let Some((at, delivery)) = waiting.recv().await {
            delivery.await?;
            tally.took(1, at.elapsed());
        }
        Ok(())
    };
    tokio::try_join!(sending, watching)?;
    Ok(txn.commit().await?)
}

async fn copy(client: &Client, group: &str, input: &str, topic: &Topic, tally: &mut Tally) -> Result<()> {
    let pipeline = Pipeline::new(client, group, group).commit_interval(Duration::from_millis(100)).until_end(true);
    let copying = pipeline.run([input], |batch, output| async move {
        for record in batch.records() {
            output.enqueue(topic, Record::from_parts(record.key(), record.value())).await?;
        }
        Ok::<_, Error>(())
    });
    tally.records = copying.await?.records as usize;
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
