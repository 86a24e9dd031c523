//! One workload, set up on a broker for any peer to run.

use std::fs;
use std::path::PathBuf;

use fencepost_harness::{Cluster, unique};
use race_workload::{Corpus, Result, Tally};
use tokio::net::TcpListener;

use crate::audit::Audit;
use crate::child::{self, Measurement};
use crate::figures::Figures;
use crate::peers::{self, FENCEPOST, FLOOR, Peer};
use crate::workloads::Workload;
use crate::{corpus, floor, log};

pub struct Course<'a> {
    cluster: &'a Cluster,
    workload: Workload,
    corpus: Corpus,
    corpus_file: PathBuf,
    /// Holds the workload's records, for the peers that read.
    filled: String,
}

impl<'a> Course<'a> {
    /// Writes the workload once, unmeasured. That warms the broker up, and gives consumers something to read.
    pub async fn lay_out(cluster: &'a Cluster, workload: Workload) -> Result<Self> {
        let bytes = corpus::generate(&workload);
        let corpus_file = peers::binaries()?.join(unique("corpus"));
        fs::write(&corpus_file, &bytes)?;
        let corpus = Corpus::new(bytes, workload.key_bytes, workload.value_bytes);
        let course = Self { cluster, workload, corpus, corpus_file, filled: cluster.topic(workload.partitions).await };
        course.write(FENCEPOST, &course.filled, 0).await?;
        Ok(course)
    }

    pub async fn clear(self) {
        self.cluster.delete_topic(&self.filled).await;
    }

    /// Runs a peer once. There are figures only if its work is found to be right.
    pub async fn run(&self, peer: Peer) -> Result<Figures> {
        let warm_up = peer.warm_up(&self.workload);
        match (self.workload.consume, peer.name == FLOOR.name) {
            (true, false) => self.read(peer, &self.cluster.bootstrap(), warm_up).await,
            (false, false) => {
                let topic = self.cluster.topic(self.workload.partitions).await;
                let figures = self.write(peer, &topic, warm_up).await;
                self.cluster.delete_topic(&topic).await;
                figures
            }
            (consume, true) => self.run_floor(consume, warm_up).await,
        }
    }

    async fn write(&self, peer: Peer, topic: &str, warm_up: usize) -> Result<Figures> {
        let (workload, bootstrap) = (&self.workload, self.cluster.bootstrap());
        let measurement = self.measure(peer, false, &bootstrap, topic, warm_up).await?;
        let mut audit = Audit::default();
        log::read(&bootstrap, topic, workload.partitions, async |batch| audit.add(batch, workload.codec)).await?;
        let stored = audit.check_records(workload, self.corpus, warm_up)?;
        audit.check_commits(workload)?;
        Ok(Figures::new(&measurement, Some(stored)))
    }

    async fn read(&self, peer: Peer, address: &str, warm_up: usize) -> Result<Figures> {
        let measurement = self.measure(peer, true, address, &self.filled, warm_up).await?;
        let mut expected = Tally::default();
        (0..self.workload.records).for_each(|index| expected.touch(self.corpus.record(index).1));
        if measurement.touched != expected.touched {
            return Err("the values that were read are not the ones in the topic".into());
        }
        Ok(Figures::new(&measurement, None))
    }

    /// The floor speaks no protocol, so the runner stands in for the broker.
    async fn run_floor(&self, consume: bool, warm_up: usize) -> Result<Figures> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (workload, address) = (&self.workload, listener.local_addr()?.to_string());
        if consume {
            let bootstrap = self.cluster.bootstrap();
            let serving = floor::serve(listener, &bootstrap, &self.filled, workload.partitions);
            return Ok(tokio::try_join!(self.read(FLOOR, &address, 0), serving)?.0);
        }
        let running = self.measure(FLOOR, false, &address, &self.filled, warm_up);
        let (measurement, audit) = tokio::try_join!(running, floor::receive(listener, workload.codec))?;
        Ok(Figures::new(&measurement, Some(audit.check_records(workload, self.corpus, warm_up)?)))
    }

    async fn measure(
        &self,
        peer: Peer,
        consume: bool,
        address: &str,
        topic: &str,
        warm_up: usize,
    ) -> Result<Measurement> {
        let Workload { records, per_transaction, key_bytes, value_bytes, partitions, .. } = self.workload;
        let Workload { codec, linger_ms, tasks, awaited, .. } = self.workload;
        let job = format!(
            "consume={consume} bootstrap={address} topic={topic} partitions={partitions} warm_up={warm_up} \
             records={records} per_transaction={per_transaction} key_bytes={key_bytes} value_bytes={value_bytes} \
             codec={codec} linger_ms={linger_ms} tasks={tasks} awaited={awaited}"
        );
        let corpus = format!("corpus={}", self.corpus_file.display());
        let measurement = child::measure(peer.command()?.args(job.split(' ')).arg(corpus)).await?;
        if measurement.records != records {
            return Err(format!("the peer counted {} records, and not {records}", measurement.records).into());
        }
        Ok(measurement)
    }
}

impl Drop for Course<'_> {
    fn drop(&mut self) {
        fs::remove_file(&self.corpus_file).ok();
    }
}
