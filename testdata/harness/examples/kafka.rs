//! Runs Apache Kafka on loopback until Ctrl-C, for trying things by hand.

use std::process::ExitCode;

use fencepost_harness::{Cluster, ClusterBuilder, Flavor, fill_cache};

const USAGE: &str = "\
usage: kafka [--version 4.4.0|3.9.2|2.8.2] [--port PORT] [--nodes COUNT] [--transaction-version LEVEL]
             [--full-speed] [KEY=VALUE...]
       kafka --fetch

Starts Apache Kafka on 127.0.0.1 (by default 4.4.0 on port 9092), prints its bootstrap address once it is ready, and
removes its data at Ctrl-C. KEY=VALUE sets a broker property. --fetch only downloads the jars of every version.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        println!("{USAGE}");
    } else if arguments == ["--fetch"] {
        fill_cache().await;
    } else {
        match describe(&arguments) {
            Ok(builder) => serve(builder).await,
            Err(problem) => {
                eprintln!("error: {problem}\n\n{USAGE}");
                return ExitCode::from(2);
            }
        }
    }
    ExitCode::SUCCESS
}

async fn serve(builder: ClusterBuilder) {
    let cluster = builder.start().await;
    eprintln!("Kafka {} is ready; Ctrl-C stops it", cluster.flavor().version());
    println!("{}", cluster.bootstrap());
    std::future::pending().await
}

fn describe(arguments: &[String]) -> Result<ClusterBuilder, String> {
    let (mut flavor, mut port, mut nodes, mut level, mut full_speed) = (Flavor::V2, 9092, 1, None, false);
    let mut settings = Vec::new();
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or_else(|| format!("{argument} needs a value"));
        let bad = |value: &str| format!("{argument} cannot be {value:?}");
        let number =
            |value: &str, least, most| value.parse().ok().filter(|n| (least..=most).contains(n)).ok_or(bad(value));
        match argument.as_str() {
            "--version" => {
                let version = value()?;
                flavor = Flavor::ALL.into_iter().find(|flavor| flavor.version() == version).ok_or(bad(version))?;
            }
            "--port" => port = number(value()?, 1, u16::MAX)?,
            "--nodes" => nodes = number(value()?, 1, 9)?,
            "--transaction-version" => level = Some(number(value()?, 0, 2)?),
            "--full-speed" => full_speed = true,
            other => {
                let setting = other.split_once('=').filter(|_| !other.starts_with('-'));
                settings.push(setting.ok_or_else(|| format!("unknown argument {other:?}"))?);
            }
        }
    }

    let mut builder = Cluster::builder(flavor).port(port).nodes(nodes.into());
    if let Some(level) = level {
        flavor.transaction_version().ok_or_else(|| format!("Kafka {} has no transaction.version", flavor.version()))?;
        builder = builder.transaction_version(level as i16);
    }
    if full_speed {
        builder = builder.full_speed();
    }
    Ok(settings.into_iter().fold(builder, |builder, (key, value)| builder.set(key, value)))
}
