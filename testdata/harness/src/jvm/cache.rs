//! Kafka's jars and our own Java classes, fetched or built once for the machine. Everything here blocks.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::Flavor;

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../java/", $name)))),+] };
}

const SOURCES: [(&str, &str); 8] = sources![
    "Administration.java",
    "Fields.java",
    "Launcher.java",
    "ListenerPrincipals.java",
    "Member.java",
    "Peer.java",
    "Reading.java",
    "Writing.java"
];

/// Our classes and the jars of one Kafka release.
pub(crate) fn classpath(version: &str) -> String {
    format!("{}:{}/*", classes().display(), jars(version).display())
}

fn jars(version: &str) -> PathBuf {
    entry(&format!("kafka-{version}"), |work| {
        fs::write(work.join("pom.xml"), pom(version))?;
        run(Command::new("mvn")
            .args(["--quiet", "--batch-mode", "dependency:copy-dependencies", "-DincludeScope=runtime"])
            // These would take the log away from slf4j-simple.
            .arg("-DexcludeArtifactIds=slf4j-log4j12,slf4j-reload4j,log4j-slf4j-impl,logback-classic")
            .arg("-DoutputDirectory=out")
            .current_dir(work))
    })
}

fn classes() -> PathBuf {
    let version = Flavor::V2.version();
    let clients = jars(version).join(format!("kafka-clients-{version}.jar"));
    let mut hasher = DefaultHasher::new();
    (version, SOURCES).hash(&mut hasher);
    entry(&format!("classes-{:016x}", hasher.finish()), |work| {
        for (name, source) in SOURCES {
            fs::write(work.join(name), source)?;
        }
        run(Command::new("javac")
            .args(["-Xlint:all", "-Werror", "--release", "17", "-d", "out", "-cp"])
            .arg(&clients)
            .args(SOURCES.map(|(name, _)| name))
            .current_dir(work))
    })
}

/// Finds an entry, or has `make` leave it as `out` in an empty directory.
///
/// An entry appears by a rename, so it is whole or absent. The lock covers the whole cache because two Mavens must
/// not fill one local repository at once.
fn entry(name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> PathBuf {
    let root = root();
    let entry = root.join(name);
    let fill = || {
        fs::create_dir_all(&root)?;
        let lock = File::create(root.join("lock"))?;
        lock.lock()?;
        if entry.exists() {
            return Ok(());
        }
        // The tool of an interrupted process may still be writing to its own directory.
        let work = root.join("partial").join(crate::unique(name));
        fs::create_dir_all(&work)?;
        let made = make(&work).and_then(|()| fs::rename(work.join("out"), &entry));
        fs::remove_dir_all(root.join("partial")).ok();
        made
    };
    if !entry.exists() {
        fill().unwrap_or_else(|error| panic!("cannot make {}: {error}", entry.display()));
    }
    entry
}

fn root() -> PathBuf {
    let root = env::var_os("FENCEPOST_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let root = root.or_else(|| Some(env::home_dir()?.join(".cache/fencepost")));
    let root = root.expect("there is no home directory for Kafka's jars; set FENCEPOST_CACHE");
    std::path::absolute(root).expect("the working directory is readable")
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        io::Error::other(format!("cannot run `{program}`: {error}; the tests need JDK 17 or later and Maven"))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let said = [output.stdout, output.stderr].concat();
    Err(io::Error::other(format!("`{program}` ended with {}:\n{}", output.status, String::from_utf8_lossy(&said))))
}

fn pom(version: &str) -> String {
    format!(
        "<project>
          <modelVersion>4.0.0</modelVersion>
          <groupId>fencepost</groupId> <artifactId>kafka-jars</artifactId> <version>0</version>
          <dependencies>
            <dependency>
              <groupId>org.apache.kafka</groupId> <artifactId>kafka_2.13</artifactId> <version>{version}</version>
            </dependency>
            <dependency>
              <groupId>org.slf4j</groupId> <artifactId>slf4j-simple</artifactId> <version>1.7.36</version>
            </dependency>
          </dependencies>
        </project>"
    )
}
