//! barnabas, which is at its best when it is handed thousands of records at a time.

use std::time::Instant;

use barnabas_client::producer::CompressionCodec;
use barnabas_client::{Consumer, Producer, Transport};
use barnabas_tokio::tls::TokioTls;
use barnabas_tokio::{IsolationLevel, ProducerRecord, Tokio};
use bytes::Bytes;
use race_workload::{BATCH_BYTES, Job, Result, Tally};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const RECORDS_PER_CALL: usize = 5000;

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let Some(ca) = &job.ca else { return race(job.clone(), Tokio) };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    race(job, TokioTls::with_roots(roots))
}

fn race<T: Transport + Clone>(job: Job, transport: T) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let bootstrap = [job.bootstrap.clone()];
    if job.consume {
        return job
            .run(|records, tally| runtime.block_on(consume(&job, transport.clone(), &bootstrap, records, tally)));
    }

    let mut producer = runtime.block_on(Producer::transactional(transport, &bootstrap, "race", &job.topic))?;
    producer.set_compression(match job.codec.as_str() {
        "none" => CompressionCodec::None,
        "gzip" => CompressionCodec::Gzip,
        "snappy" => CompressionCodec::Snappy,
        "lz4" => CompressionCodec::Lz4,
        "zstd" => CompressionCodec::Zstd,
        other => return Err(format!("barnabas has no codec {other:?}").into()),
    });
    job.run(|records, tally| runtime.block_on(produce(&job, &mut producer, records, tally)))
}

async fn produce(job: &Job, producer: &mut Producer<impl Transport>, records: usize, tally: &mut Tally) -> Result<()> {
    // A call makes one batch for each partition, whatever its size, and keys do not spread evenly.
    let per_batch = (BATCH_BYTES * 85 / 100 / job.corpus.record(0).1.len()).max(1);
    let per_call = RECORDS_PER_CALL.min(per_batch * job.partitions as usize);
    let mut call = Vec::with_capacity(per_call);
    for transaction in job.transactions(records) {
        let begun = Instant::now();
        producer.begin_transaction()?;
        for index in transaction.clone() {
            let (key, value) = job.corpus.record(index);
            call.push(ProducerRecord::new(key.map(Bytes::from_static), Some(Bytes::from_static(value))));
            if call.len() == per_call || index + 1 == transaction.end {
                producer.send_keyed(&job.topic, &call).await?;
                call.clear();
            }
        }
        producer.commit_transaction().await?;
        tally.committed(transaction.len(), begun);
    }
    Ok(())
}

async fn consume(
    job: &Job,
    transport: impl Transport,
    bootstrap: &[String],
    records: usize,
    tally: &mut Tally,
) -> Result<()> {
    let mut consumer = Consumer::new(transport, bootstrap, "race", IsolationLevel::ReadCommitted).await?;
    for partition in 0..job.partitions {
        consumer.assign(&job.topic, partition, 0).await?;
    }
    while tally.records < records {
        for batch in consumer.poll().await? {
            for record in batch.iter() {
                tally.touch(record.value().as_deref().unwrap_or_default());
            }
        }
    }
    Ok(())
}
