//! The files that people have.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fencepost_harness::{SecuredCluster, java, unique};

use super::{TRUST, login, properties, run_with};
use crate::program::{Scratch, command, finish, prepare, run_at};

/// Java writes with the file. Then one run of the command prepares a transaction, one commits it, and one reads.
async fn do_the_main_job(cluster: &SecuredCluster, listener: &str, text: &str) {
    let (topic, id, file) = (cluster.topic(1).await, unique("billing"), properties(cluster, text));
    java::write_with_file(&cluster.listener(listener), file.path(), &topic, "java").await;
    let prepare = ["produce", &topic, "--transactional-id", &id, "--prepare"];
    let token = run_with(cluster, listener, text, &prepare, "a\nb\n").await.exits(0).stdout;
    run_with(cluster, listener, text, &["commit", token.trim()], "").await.exits(0);
    let read = run_with(cluster, listener, text, &["consume", &topic, "--count", "3"], "").await.exits(0);
    assert_eq!(read.stdout, "java\na\nb\n", "{text}");
}

/// A PEM file as the value of a property, on continued lines.
fn inline(cluster: &SecuredCluster, name: &str) -> String {
    std::fs::read_to_string(cluster.file(name)).unwrap().trim().replace('\n', " \\\n")
}

#[fencepost_harness::test]
async fn the_main_job_passes_with_every_mechanism_from_javas_file() {
    let cluster = SecuredCluster::shared().await;
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] {
        let login = login(mechanism, "alice", SecuredCluster::PASSWORD);
        do_the_main_job(cluster, "sasl_plaintext", &format!("security.protocol=SASL_PLAINTEXT\n{login}")).await;
        do_the_main_job(cluster, "sasl_ssl", &format!("security.protocol=sasl_ssl \r\n{TRUST}{login}")).await;
    }
}

#[fencepost_harness::test]
async fn the_main_job_passes_with_every_store_from_javas_file() {
    let cluster = SecuredCluster::shared().await;
    let store = |kind, name| format!("ssl.{kind}store.location=KEYS/{name}\nssl.{kind}store.password=store-hunter2\n");
    let (ca, key, chain) =
        (inline(cluster, "ca.crt"), inline(cluster, "client-ec.key"), inline(cluster, "client-ec.crt"));
    let files = [
        (
            "ssl",
            "ssl.truststore.location=KEYS/trust.jks\nssl.protocol=TLSv1.2\nssl.enabled.protocols=TLSv1.2".to_owned(),
        ),
        ("mtls", store("trust", "trust.jks") + &store("key", "client.jks") + "ssl.key.password=key-hunter2"),
        ("mtls", store("trust", "trust-p12.jks") + &store("key", "client.p12") + "ssl.keystore.type=PKCS12"),
        (
            "mtls",
            format!("{TRUST}ssl.keystore.type=PEM\nssl.keystore.location=KEYS/3des.pem\nssl.key.password=key-hunter2"),
        ),
        (
            "mtls",
            format!(
                "ssl.truststore.type=PEM\nssl.truststore.certificates={ca}\nssl.keystore.type=PEM\n\
                 ssl.keystore.key={key}\nssl.keystore.certificate.chain={chain}"
            ),
        ),
    ];
    for (listener, text) in files {
        do_the_main_job(cluster, listener, &format!("security.protocol=SSL\n{text}")).await;
    }
}

#[fencepost_harness::test]
async fn librdkafkas_files_work_with_keys_in_every_form() {
    let cluster = SecuredCluster::shared().await;
    let topic = cluster.topic(1).await;
    let identity = |name, key| format!("ssl.certificate.location=KEYS/{name}.crt\nssl.key.location=KEYS/{key}.key");
    let alice =
        format!("sasl.mechanisms=scram-sha-512\nsasl.username=alice\nsasl.password={}", SecuredCluster::PASSWORD);
    let unsigned = "sasl.mechanisms=OAUTHBEARER\nenable.sasl.oauthbearer.unsecure.jwt=true\n\
                    sasl.oauthbearer.config=principal=alice lifeSeconds=600 extension_pool=7";
    let files = [
        ("mtls", identity("client", "client")),
        ("mtls", identity("client", "pkcs1")),
        ("mtls", identity("client", "aes") + "\nssl.key.password=key-hunter2"),
        ("mtls", identity("client-ec", "sec1") + "\nssl.protocol=TLSv1.2"),
        ("mtls", identity("client-ed25519", "client-ed25519")),
        ("mtls", identity("client-v1", "ec")),
        ("ssl", "ssl.ca.location=KEYS/ca.der\nssl.cipher.suites=TLS_AES_128_GCM_SHA256,OTHER".to_owned()),
        ("ssl", "ssl.ca.location=KEYS/ca.p12\nssl.truststore.password=store-hunter2".to_owned()),
        ("ssl", "ssl.ca.location=KEYS/".to_owned()),
        ("cn_only", "ssl.endpoint.identification.algorithm=none".to_owned()),
        ("sasl_ssl", format!("security.protocol=sasl_ssl\n{alice}")),
        ("sasl_ssl", format!("security.protocol=sasl_ssl\n{unsigned}")),
    ];
    for (listener, text) in &files {
        let text = format!("security.protocol=ssl\nssl.ca.location=KEYS/ca.crt\nlinger.ms=0.5\n{text}");
        run_with(cluster, listener, &text, &["produce", &topic], "a\n").await.exits(0);
    }
    assert_eq!(cluster.committed(&topic).await.len(), files.len());
}

#[fencepost_harness::test]
async fn without_a_ca_the_systems_roots_decide() {
    let cluster = SecuredCluster::shared().await;
    let topic = cluster.topic(1).await;
    let arguments = ["consume", &topic, "--until-end", "-X", "security.protocol=ssl", "-X", "ssl.ca.location=probe"];
    let run = |roots| {
        let mut command = command(&cluster.listener("ssl"), &arguments);
        finish(command.env("SSL_CERT_FILE", cluster.file(roots)).env_remove("SSL_CERT_DIR").spawn().unwrap())
    };
    run("ca.crt").await.exits(0);
    run("self-signed.crt").await.exits(1).says("not from a trusted issuer");
    run("ca.key").await.exits(2).says("no root certificates");
}

#[fencepost_harness::test]
async fn an_oauth_token_comes_from_a_file_or_a_command() {
    let cluster = SecuredCluster::shared().await;
    let (topic, now) = (cluster.topic(1).await, SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    let token = |expiry| {
        let claims = URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"alice","exp":{expiry}}}"#));
        Scratch::new(format!("{}.{claims}.\r\n", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#)))
    };
    let (good, expired, runs) = (token(now + 3600), token(now - 3600), Scratch::new(""));
    let text = format!("security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n{TRUST}");
    let run = async |flag, value| run_with(cluster, "sasl_ssl", &text, &["produce", &topic, flag, value], "a\n").await;

    run("--oauth-token-file", good.path()).await.exits(0);
    // `cat -` would swallow the record if the command were given the standard input.
    let line = format!("echo ran >> '{}'; cat - '{}' # hunter2", runs.path(), good.path());
    run("--oauth-token-command", &line).await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, ["a", "a"]);
    assert_eq!(std::fs::read_to_string(runs.path()).unwrap(), "ran\n");

    // A suggested command logs in as this one did, and over TLS although the file alone would not use that.
    let (file, listener) = (properties(cluster, "security.protocol=SASL_PLAINTEXT"), cluster.listener("sasl_ssl"));
    prepare(cluster, &topic, &unique("billing"), "b\n").await;
    let trust = format!("ssl.ca.location={}", cluster.file("ca.crt").display());
    let scan =
        ["stuck", "--topic", &topic, "--settle=1ms", "--json", "-F", file.path(), "--oauth-token-file", good.path()];
    let overrides =
        ["-X", "SECURITY_PROTOCOL=sasl_ssl", "-X", &trust, "-X", "sasl.oauthbearer.extensions=pool=hunter2"];
    let ran = run_at(&listener, &[&scan[..], &overrides].concat(), "").await.exits(0).says("leave out");
    assert!(!ran.stdout.contains("hunter2") && !ran.stderr.contains("hunter2"), "{ran:#?}");
    let words = ran.json()["findings"][0]["choices"][1]["command"].take();
    let words = words.as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    run_at(&listener, &words.chain(["--yes"]).collect::<Vec<_>>(), "").await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, ["a", "a", "b"]);

    let as_path = std::fs::read_to_string(good.path()).unwrap();
    run("--oauth-token-file", as_path.trim()).await.exits(1).says("not the token itself");
    run("--oauth-token-file", expired.path()).await.exits(1).says("invalid_token");
    run("--oauth-token-file", "/no/such/token").await.exits(1).says("cannot read \"/no/such/token\"");
    run("--oauth-token-command", "exit 3 # hunter2").await.exits(1).says("--oauth-token-command failed");
    run("-X", "client.id=tokenless").await.exits(2).says("--oauth-token-file");
    let arguments = ["produce", &topic, "--oauth-token-file", good.path()];
    run_with(cluster, "sasl_plaintext", "", &arguments, "").await.exits(2).says("needs security.protocol");
}
