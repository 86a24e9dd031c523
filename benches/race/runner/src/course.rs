//! One workload, set up on a broker for any peer to run.

use std::fs;
use std::path::PathBuf;

use fencepost_harness::unique;
use race_workload::{Corpus, Result, Tally};
use tokio::net::TcpListener;

use crate::audit::Audit;
use crate::child::{self, Measurement};
use crate::figures::Figures;
use crate::peers::{self, FENCEPOST, FLOOR, Peer};
use crate::venue::{Entrance, Venue};
use crate::workloads::{Path, Workload};
use crate::{corpus, floor, log};

pub struct Course<'a> {
    cluster: &'a Venue,
    workload: Workload,
    corpus: Corpus,
    corpus_file: PathBuf,
    /// Holds the workload's records, for the peers that read.
    filled: String,
}

impl<'a> Course<'a> {
    /// Writes the workload once, unmeasured. That warms the broker up, and gives consumers something to read.
    pub async fn lay_out(cluster: &'a Venue, workload: Workload) -> Result<Self> {
        let bytes = corpus::generate(&workload);
        let corpus_file = peers::binaries()?.join(unique("corpus"));
        fs::write(&corpus_file, &bytes)?;
        let corpus = Corpus::new(bytes, workload.key_bytes, workload.value_bytes);
        let filling = Workload { copy: false, path: Path::Loopback, ..workload };
        let filled = cluster.topic(workload.partitions).await;
        let mut course = Self { cluster, workload: filling, corpus, corpus_file, filled };
        course.write(FENCEPOST, &course.filled, 0).await?;
        course.workload = workload;
        Ok(course)
    }

    pub async fn clear(self) {
        self.cluster.delete_topic(&self.filled).await;
    }

    /// Runs a peer once. There are figures only if its work is found to be right.
    pub async fn run(&self, peer: Peer) -> Result<Figures> {
        let warm_up = peer.warm_up(&self.workload);
        match (self.workload.consume, peer.name == FLOOR.name) {
            (true, false) => self.read(peer, &self.cluster.entrance(self.workload.path).await, warm_up).await,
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
        let measurement =
            self.measure(peer, false, &self.cluster.entrance(workload.path).await, topic, warm_up).await?;
        let mut audit = Audit::default();
        log::read(&bootstrap, topic, workload.partitions, async |batch| audit.add(batch, workload.codec)).await?;
        let stored = audit.check_records(workload, self.corpus, warm_up)?;
        audit.check_commits(workload)?;
        Ok(Figures::new(&measurement, Some(stored)))
    }

    async fn read(&self, peer: Peer, entrance: &Entrance, warm_up: usize) -> Result<Figures> {
        let measurement = self.measure(peer, true, entrance, &self.filled, warm_up).await?;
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
        let (workload, entrance) = (&self.workload, Entrance::at(listener.local_addr()?.to_string()));
        if consume {
            let bootstrap = self.cluster.bootstrap();
            let serving = floor::serve(listener, &bootstrap, &self.filled, workload.partitions);
            return Ok(tokio::try_join!(self.read(FLOOR, &entrance, 0), serving)?.0);
        }
        let running = self.measure(FLOOR, false, &entrance, &self.filled, warm_up);
        let (measurement, audit) = tokio::try_join!(running, floor::receive(listener, workload.codec))?;
        Ok(Figures::new(&measurement, Some(audit.check_records(workload, self.corpus, warm_up)?)))
    }

    async fn measure(
        &self,
        peer: Peer,
        consume: bool,
        Entrance { address, ca, .. }: &Entrance,
        topic: &str,
        warm_up: usize,
    ) -> Result<Measurement> {
        let Workload { records, per_transaction, key_bytes, value_bytes, partitions, .. } = self.workload;
        let Workload { codec, linger_ms, tasks, awaited, per_millisecond, producers, .. } = self.workload;
        let input = if self.workload.copy { &self.filled } else { "" };
        let job = format!(
            "consume={consume} bootstrap={address} topic={topic} partitions={partitions} warm_up={warm_up} \
             records={records} per_transaction={per_transaction} key_bytes={key_bytes} value_bytes={value_bytes} \
             codec={codec} linger_ms={linger_ms} tasks={tasks} awaited={awaited} input={input} \
             per_millisecond={per_millisecond} producers={producers}"
        );
        let files = [format!("corpus={}", self.corpus_file.display()), format!("ca={}", ca.display())];
        let measurement = child::measure(peer.command()?.args(job.split(' ')).args(files)).await?;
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
