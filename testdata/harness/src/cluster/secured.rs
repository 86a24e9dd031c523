//! One broker with every kind of security, and the files that its clients need.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::port::Port;
use super::{Cluster, ClusterBuilder};
use crate::Flavor;
use crate::jvm::Scratch;
use crate::wait::{off_thread, panic_message};

const MODULES: &str = "org.apache.kafka.common.security";

/// A name, its protocol, the host that it advertises, and its key store.
#[rustfmt::skip]
const LISTENERS: &[(&str, &str, &str, &str)] = &[
    ("ssl", "SSL", "localhost", "rsa.pem"),
    ("mtls", "SSL", "127.0.0.1", "ec.pem"),
    ("sasl_plaintext", "SASL_PLAINTEXT", "127.0.0.1", ""),
    ("sasl_ssl", "SASL_SSL", "localhost", "ec.pem"),
    ("renewing", "SASL_PLAINTEXT", "127.0.0.1", ""),
    ("named", "SSL", "broker-1.invalid", "ec.pem"),
    ("no_ip", "SSL", "127.0.0.1", "no-ip.pem"),
    ("cn_only", "SSL", "localhost", "cn-only.pem"),
    ("v1", "SSL", "localhost", "v1.pem"),
    ("self_signed", "SSL", "localhost", "self-signed.pem"),
    ("p521", "SSL", "localhost", "p521.pem"),
];

/// Kafka 4 with ACLs and these listeners, beside the plaintext ones that the methods of [`Cluster`] use.
///
/// | Listener | What it is |
/// |---|---|
/// | `ssl` | TLS with an RSA key |
/// | `mtls` | TLS with a P-256 key, advertised by IP address. It requires a client certificate |
/// | `sasl_plaintext`, `sasl_ssl` | PLAIN, both SCRAMs, and OAUTHBEARER with unsigned tokens |
/// | `renewing` | SCRAM-SHA-256 and OAUTHBEARER without TLS, in sessions of 3 s |
/// | `named` | TLS, advertised as `broker-1.invalid`, which its certificate does not name |
/// | `no_ip` | TLS, advertised by an IP address that its certificate lacks |
/// | `cn_only`, `v1`, `self_signed`, `p521` | TLS, with certificates that Java accepts and rustls does not |
///
/// `alice`, `CN=client` and anonymous clients may do everything. `bob` has PLAIN only, and no right until he is
/// [granted](Cluster::grant) one. `keys.sh` beside this module lists the [files](Self::file).
#[derive(Debug)]
pub struct SecuredCluster {
    cluster: Cluster,
    ports: BTreeMap<&'static str, Port>,
    keys: Scratch,
}

impl SecuredCluster {
    /// The password of `alice` and `bob`. It has `hunter2` in it, as the passwords of the stores and keys do.
    pub const PASSWORD: &str = "login-hunter2";

    /// The one that the tests of this process share. The first caller starts it.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceLock<Result<SecuredCluster, String>> = OnceLock::new();
        let start = || {
            let plan = ClusterBuilder { shared: true, ..Cluster::builder(Flavor::V2) };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime can be made").block_on(Self::start(plan))
        };
        let shared =
            off_thread(move || SHARED.get_or_init(|| catch_unwind(start).map_err(|panic| panic_message(&*panic))));
        shared.await.as_ref().unwrap_or_else(|failure| panic!("the secured cluster is not available: {failure}"))
    }

    /// The address of a listener: as it is advertised, unless that name does not resolve.
    pub fn listener(&self, name: &str) -> String {
        let (.., host, _) = LISTENERS.iter().find(|row| row.0 == name).unwrap_or_else(|| panic!("no listener {name}"));
        format!("{}:{}", if host.ends_with(".invalid") { "127.0.0.1" } else { host }, self.ports[name].number)
    }

    /// The path of a certificate, key or store.
    pub fn file(&self, name: &str) -> PathBuf {
        self.keys.path().join(name)
    }

    /// Starts a private one, from the plan of a single node of Kafka 4.
    pub async fn start(plan: ClusterBuilder) -> Self {
        let keys = Scratch::new();
        make_keys(keys.path());
        let ports: BTreeMap<_, _> = LISTENERS.iter().map(|row| (row.0, Port::free())).collect();
        let mut plan = plan
            .authorizer()
            .set("allow.everyone.if.no.acl.found", false)
            .set("principal.builder.class", format!("{MODULES}.authenticator.DefaultKafkaPrincipalBuilder"))
            .set("super.users", "User:ANONYMOUS;User:alice;User:CN=client")
            .set("ssl.keystore.type", "PEM")
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", keys.path().join("ca.crt").display())
            .set("listener.name.mtls.ssl.client.auth", "required")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
            .set("listener.name.renewing.sasl.enabled.mechanisms", "SCRAM-SHA-256,OAUTHBEARER")
            .set("listener.name.renewing.scram-sha-256.connections.max.reauth.ms", 3000)
            .set("listener.name.renewing.oauthbearer.connections.max.reauth.ms", 3000);
        for &(name, protocol, host, store) in LISTENERS {
            let port = ports[name].number;
            plan.appended.extend([
                ("listeners", format!("{name}://127.0.0.1:{port}")),
                ("advertised.listeners", format!("{name}://{host}:{port}")),
                ("listener.security.protocol.map", format!("{name}:{protocol}")),
            ]);
            if !store.is_empty() {
                plan =
                    plan.set(&format!("listener.name.{name}.ssl.keystore.location"), keys.path().join(store).display());
            }
            for (mechanism, module) in login_modules().into_iter().filter(|_| protocol.starts_with("SASL")) {
                plan = plan.set(&format!("listener.name.{name}.{mechanism}.sasl.jaas.config"), module);
            }
        }
        let cluster = plan.start().await;
        cluster.add_scram_user("alice", Self::PASSWORD).await;
        Self { cluster, ports, keys }
    }
}

fn login_modules() -> [(&'static str, String); 4] {
    let (scram, password) = (format!("{MODULES}.scram.ScramLoginModule required;"), SecuredCluster::PASSWORD);
    let users = format!(r#"user_alice="{password}" user_bob="{password}""#);
    let claim = r#"unsecuredLoginStringClaim_sub="broker""#;
    [
        ("plain", format!("{MODULES}.plain.PlainLoginModule required {users};")),
        ("scram-sha-256", scram.clone()),
        ("scram-sha-512", scram),
        ("oauthbearer", format!("{MODULES}.oauthbearer.OAuthBearerLoginModule required {claim};")),
    ]
}

fn make_keys(directory: &Path) {
    let ran =
        Command::new("sh").args(["-c", include_str!("keys.sh")]).current_dir(directory).stdin(Stdio::null()).output();
    let ran = ran.expect("`sh` runs");
    assert!(
        ran.status.success(),
        "it takes OpenSSL 3 and keytool to make keys:\n{}",
        String::from_utf8_lossy(&ran.stderr)
    );
}

impl Deref for SecuredCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
