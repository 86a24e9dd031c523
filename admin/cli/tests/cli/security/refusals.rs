//! Each way to get security wrong, and the words that name it.

use fencepost::{Client, Config, ErrorClass, ErrorKind};
use fencepost_harness::{SecuredCluster, patiently};

use super::{TRUST, login, properties, run_with};
use crate::program::{Scratch, command, finish};

/// The library fails without waiting for its deadline, and the command says the same.
async fn assert_refused(cluster: &SecuredCluster, listener: &str, text: &str, kind: ErrorKind, words: &str) {
    let config = Config::new().with_file(properties(cluster, text).path()).unwrap();
    let builder = Client::builder(cluster.listener(listener)).config(&config).timeout(std::time::Duration::MAX);
    let error = patiently("the refusal", builder.connect()).await.expect_err(text);
    assert_eq!((error.kind(), error.class()), (kind, ErrorClass::Fatal), "{text}: {error}");
    assert!(error.to_string().contains(words) && !format!("{error:?}").contains("hunter2"), "{text}: {error}");
    let exit = if kind == ErrorKind::InvalidInput { 2 } else { 1 };
    run_with(cluster, listener, text, &["consume", "orders"], "").await.exits(exit).says(words);
}

#[fencepost_harness::test]
async fn a_failure_of_tls_names_its_cause() {
    let cluster = SecuredCluster::shared().await;
    let cases = [
        ("sasl_plaintext", "", "if the listener is a plaintext one"),
        ("ssl", "ssl.truststore.location=KEYS/self-signed.crt", "not from a trusted issuer"),
        ("no_ip", "", "is not for 127.0.0.1"),
        ("cn_only", "", "a name in the CN alone does not count"),
        ("v1", "", "X.509 version 1"),
        ("self_signed", "ssl.truststore.location=KEYS/self-signed.crt", "CA:TRUE"),
        ("p521", "", "has a key on the curve P-521"),
        ("p521", "ssl.protocol=TLSv1.2", "P-521"),
        ("mtls", "", "requires a client certificate"),
        ("mtls", "ssl.protocol=TLSv1.2", "requires a client certificate"),
        ("mtls", "ssl.keystore.location=KEYS/self-signed.pem", "does not accept the client's certificate"),
    ];
    for (listener, line, words) in cases {
        assert_refused(cluster, listener, &format!("security.protocol=SSL\n{TRUST}{line}"), ErrorKind::Tls, words)
            .await;
    }
    assert_refused(cluster, "ssl", "", ErrorKind::Tls, "answered in TLS; set security.protocol to SSL").await;
}

#[fencepost_harness::test]
async fn a_failure_of_sasl_names_its_cause() {
    let cluster = SecuredCluster::shared().await;
    let plain =
        |mechanism, password| format!("security.protocol=SASL_PLAINTEXT\n{}", login(mechanism, "alice", password));
    let all = "one of OAUTHBEARER, PLAIN, SCRAM-SHA-256, SCRAM-SHA-512";
    let cases = [
        (
            "sasl_plaintext",
            String::new(),
            &*format!("set security.protocol=SASL_PLAINTEXT, and sasl.mechanism to {all}"),
        ),
        ("sasl_ssl", format!("security.protocol=SSL\n{TRUST}"), "set security.protocol=SASL_SSL"),
        ("ssl", plain("PLAIN", "hunter2") + TRUST + "security.protocol=SASL_SSL", "does not use SASL"),
        ("renewing", plain("PLAIN", "hunter2"), "set sasl.mechanism to one of OAUTHBEARER, SCRAM-SHA-256"),
        ("sasl_plaintext", plain("PLAIN", "hunter2"), "refused the credentials"),
        ("sasl_plaintext", plain("PLAIN", "'hunter2'"), "quotes around a password"),
        // A password that is one of the broker's own words leaves no gap in them.
        ("sasl_plaintext", plain("PLAIN", "password"), "Invalid username or password"),
        ("sasl_plaintext", plain("SCRAM-SHA-256", "invalid"), "due to invalid credentials"),
        ("sasl_plaintext", plain("SCRAM-SHA-256", "hunter2"), "refused the credentials"),
        ("sasl_plaintext", plain("SCRAM-SHA-512", "hunter2"), "refused the credentials"),
    ];
    for (listener, text, words) in cases {
        assert_refused(cluster, listener, &text, ErrorKind::Authentication, words).await;
    }
}

#[fencepost_harness::test]
async fn a_file_that_cannot_be_used_is_named_with_the_way_out() {
    let cluster = SecuredCluster::shared().await;
    let key = |name| format!("ssl.certificate.location=KEYS/client.crt\nssl.key.location=KEYS/{name}.key\n");
    let store = |name, password| format!("ssl.keystore.location=KEYS/{name}\nssl.keystore.password={password}");
    let half = |name| std::fs::read(cluster.file(name)).map(|bytes| Scratch::new(&bytes[..bytes.len() / 2])).unwrap();
    let (half_jks, half_p12) = (half("client.jks"), half("client.p12"));
    let text_as_path = std::fs::read_to_string(cluster.file("client.key")).unwrap().replace('\n', " ");
    let cases = [
        (key("traditional") + "ssl.key.password=key-hunter2", "convert it with `openssl pkcs8 -topk8"),
        (key("aes"), "needs a password; set ssl.key.password"),
        (key("aes") + "ssl.key.password=hunter2", "does not open the encrypted key"),
        (key("3des") + "ssl.key.password=hunter2", "does not open the encrypted key"),
        (key("ec"), "belongs to none of its certificates"),
        (key("missing"), "cannot load ssl.key.location from"),
        (format!("ssl.key.location={text_as_path}"), "cannot load ssl.key.location: "),
        ("ssl.keystore.location=KEYS/p521.pem".to_owned(), "on the curve P-521"),
        ("ssl.keystore.location=KEYS/client.crt".to_owned(), "has no private key"),
        ("ssl.keystore.location=KEYS/client.key".to_owned(), "no certificate"),
        (store("client.p12", "hunter2"), "does not open the PKCS12 store"),
        (store("client.p12", "\"store-hunter2\""), "quotes around a password count as part of it"),
        (store("client.jks", "hunter2"), "does not open the JKS store"),
        (store("client.jks", "store-hunter2"), "does not open the key in the JKS store"),
        (format!("ssl.keystore.location={}", half_jks.path()), "damaged or cut short"),
        (format!("ssl.keystore.location={}", half_p12.path()), "damaged or cut short"),
        ("ssl.truststore.location=KEYS/trust-p12.jks".to_owned(), "needs a password; set ssl.truststore.password"),
        ("ssl.truststore.location=KEYS/ca.key".to_owned(), "no certificate that can be trusted"),
        ("ssl.cipher.suites=ECDHE-RSA-RC4-SHA".to_owned(), "TLS_AES_256_GCM_SHA384"),
    ];
    for (lines, words) in cases {
        let text = format!("security.protocol=SSL\n{TRUST}{lines}");
        assert_refused(cluster, "mtls", &text, ErrorKind::InvalidInput, words).await;
    }
}

/// Only a debug build of graviola reads the variable.
#[cfg(all(target_arch = "x86_64", debug_assertions))]
#[fencepost_harness::test]
async fn a_cpu_that_the_cryptography_cannot_use_is_an_error() {
    let cluster = SecuredCluster::shared().await;
    let mut command = command(&cluster.listener("ssl"), &["consume", "orders", "-X", "security.protocol=SSL"]);
    finish(command.env("GRAVIOLA_CPU_DISABLE_adx", "1").spawn().unwrap()).await.exits(1).says("the feature `ring`");
}
