//! The one JVM that runs Kafka's Java client for the whole test process.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;

use tokio::sync::oneshot;

use super::fields::{Fields, read_i32};
use crate::Flavor;
use crate::jvm::{self, Jvm, Scratch};

type Answer = Result<Fields, String>;
/// Who waits for which command; `None` once the JVM is gone.
type Waiting = Mutex<Option<HashMap<i32, oneshot::Sender<Answer>>>>;

/// Plain threads serve the pipes, since every test's runtime ends before the peer does.
#[derive(Debug)]
pub(super) struct Peer {
    commands: mpsc::Sender<Vec<u8>>,
    waiting: Arc<Waiting>,
    next_id: AtomicI32,
    log: PathBuf,
    _scratch: Scratch,
}

impl Peer {
    pub(super) async fn get() -> &'static Self {
        static PEER: OnceLock<Peer> = OnceLock::new();
        if let Some(peer) = PEER.get() {
            return peer;
        }
        let jvm = Jvm::new(Flavor::V2, false).await;
        PEER.get_or_init(|| Self::start(&jvm))
    }

    fn start(jvm: &Jvm) -> Self {
        let scratch = Scratch::new();
        let log = scratch.path().join("peer.log");
        let mut child = jvm::spawn(jvm.command("Peer", &log).stdout(Stdio::piped()));
        let mut input = child.stdin.take().expect("the input is piped");
        let mut output = BufReader::new(child.stdout.take().expect("the output is piped"));

        let (commands, queue) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || queue.iter().try_for_each(|command| input.write_all(&command)));

        let waiting = Arc::new(Waiting::new(Some(HashMap::new())));
        let waiters = Arc::clone(&waiting);
        thread::spawn(move || {
            while let Ok((id, answer)) = read_answer(&mut output) {
                if let Some(waiter) = waiters.lock().unwrap().as_mut().and_then(|waiters| waiters.remove(&id)) {
                    waiter.send(answer).ok();
                }
            }
            waiters.lock().unwrap().take();
            child.wait()
        });
        Self { commands, waiting, next_id: AtomicI32::new(0), log, _scratch: scratch }
    }

    /// Queues a command, which runs whether or not anyone waits for its answer.
    pub(super) fn submit(&self, command: &Fields) -> oneshot::Receiver<Answer> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (waiter, answer) = oneshot::channel();
        if let Some(waiting) = self.waiting.lock().unwrap().as_mut() {
            waiting.insert(id, waiter);
        }
        let mut frame = id.to_be_bytes().to_vec();
        command.encode(&mut frame);
        self.commands.send(frame).ok();
        answer
    }

    pub(super) async fn call(&self, command: Fields) -> Answer {
        self.submit(&command).await.unwrap_or_else(|_| panic!("the Java peer died:\n{}", jvm::tail(&self.log)))
    }
}

fn read_answer(output: &mut impl Read) -> io::Result<(i32, Answer)> {
    let id = read_i32(output)?;
    let mut succeeded = [0];
    output.read_exact(&mut succeeded)?;
    let mut fields = Fields::read(output)?;
    Ok((id, if succeeded == [1] { Ok(fields) } else { Err(fields.parse()) }))
}
