//! A client's line to the director, who keeps the history and stands in for durable storage.
//!
//! A request is a line on standard output, and its answer a line on standard input. A client acts only after the answer,
//! so the director knows of whatever a killed client may have done.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use crate::plan::Phase;

/// The words of the answer. The process ends here if the director has.
pub(super) fn ask(request: Arguments<'_>) -> Vec<String> {
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, mut answer) = (TURN.lock(), String::new());
    if !matches!(say(request).and_then(|()| io::stdin().read_line(&mut answer)), Ok(1..)) {
        std::process::exit(1);
    }
    answer.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn last_words(request: Arguments<'_>) -> ! {
    say(request).ok();
    std::process::exit(1)
}

fn say(request: Arguments<'_>) -> io::Result<()> {
    io::stdout().write_all((request.to_string().replace('\n', " ") + "\n").as_bytes())
}

pub(super) fn number(word: &str) -> usize {
    word.parse().expect("the director answers with a number")
}

pub(super) fn phase() -> Phase {
    Phase::ALL[number(&ask(format_args!("phase"))[0])]
}

pub(super) async fn reach(wanted: Phase) {
    while phase() < wanted {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// How many partitions each topic has by now.
pub(super) fn partitions() -> usize {
    number(&ask(format_args!("partitions"))[0])
}
