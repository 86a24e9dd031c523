//! The command and the library against one broker with TLS, SASL and ACLs.

mod files;
mod library;
mod refusals;
mod rights;

use fencepost_harness::SecuredCluster;

use crate::program::{Ran, Scratch, run_at};

const TRUST: &str = "ssl.truststore.type=PEM\nssl.truststore.location=KEYS/ca.crt\n";

/// A properties file, in which `KEYS/` stands for the directory of the cluster's keys.
fn properties(cluster: &SecuredCluster, text: &str) -> Scratch {
    Scratch::new(text.replace("KEYS/", cluster.file("").to_str().unwrap()))
}

/// Java's lines for a login.
fn login(mechanism: &str, user: &str, password: &str) -> String {
    let credentials = format!("required \\\n  username=\"{user}\" \\\n  password=\"{password}\"");
    let module = match mechanism {
        "PLAIN" => format!("plain.PlainLoginModule {credentials}"),
        "OAUTHBEARER" => {
            format!("oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"{user}\"")
        }
        _ => format!("scram.ScramLoginModule {credentials}"),
    };
    format!("sasl.mechanism={mechanism}\nsasl.jaas.config=org.apache.kafka.common.security.{module};\n")
}

/// Runs the command with all its logging, and checks that no secret shows.
async fn run_with(cluster: &SecuredCluster, listener: &str, text: &str, arguments: &[&str], input: &str) -> Ran {
    let file = properties(cluster, text);
    let ran = run_at(&cluster.listener(listener), &[&["-vv", "-F", file.path()], arguments].concat(), input).await;
    // The second begins every unsigned token, and the third every RSA key and certificate.
    for secret in ["hunter2", "eyJhbGciOiJub25lIn0", "MII"] {
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{secret} shows: {ran:#?}");
    }
    ran
}
