use super::SecurityChoice;
use crate::security::{Mechanism, Source};
use crate::{Client, Config, ErrorKind, OAuthToken, Result, Sasl, Tls};

const JAVA: &str = "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.truststore.location=ca.crt\n\
                    ssl.truststore.type=PEM\nssl.endpoint.identification.algorithm=\n\
                    sasl.jaas.config='x.ScramLoginModule required \\\n username=\"hunter1\" password=\"hunter2\";'\n";
const LIBRDKAFKA: &str = "security.protocol = sasl_ssl \r\nsasl.mechanisms=scram-sha-512\r\n\
                          ssl.ca.location=\"ca.crt\"\r\nssl.endpoint.identification.algorithm=none\r\n\
                          sasl.username=hunter1\r\nsasl.password=hunter2";

fn config(document: &str) -> Config {
    Config::new().with_properties(document).unwrap()
}

fn resolve(document: &str) -> Result<(Option<Tls>, Option<Sasl>)> {
    let mut choice = SecurityChoice::default();
    choice.adopt(&Config::new().with_properties(document)?.values.security);
    choice.resolve()
}

fn tokens() -> Sasl {
    Sasl::oauth_bearer(|| async { Ok::<_, String>(OAuthToken::new("hunter2")) })
}

#[test]
fn a_java_file_and_its_librdkafka_twin_mean_the_same() {
    for document in [JAVA, LIBRDKAFKA] {
        let (tls, sasl) = resolve(document).unwrap();
        let options = tls.unwrap().options;
        assert!(matches!(&options.trust[..], [Source::File(_, path)] if path.as_os_str() == "ca.crt"));
        assert!(options.any_name);
        assert_eq!(sasl.unwrap().mechanism, Mechanism::ScramSha512);
        let login = config(document).values.security.login().unwrap();
        assert_eq!((login.user.unwrap(), login.password.unwrap()), ("hunter1".into(), "hunter2".into()));
        assert_eq!(config(document).warnings(), []);
    }
    let (probed, _) = resolve("security.protocol=ssl\nssl.ca.location=probe").unwrap();
    assert_eq!(probed.unwrap().options, Tls::new().options);
}

#[test]
fn a_security_setting_takes_effect_or_is_refused_by_name() {
    let plain = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password=hunter2";
    let oauth = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER";
    let cases = [
        ("", "ssl.ca.location=ca.crt", "ssl.ca.location would have no effect, because security.protocol is not set"),
        ("", "ssl.protocol=SSL", "ssl.protocol would have no effect, because security.protocol is not set"),
        ("", "ssl.keystore.type=PEM\nssl.truststore.type=", "ssl.keystore.type would have no effect"),
        ("", "enable.ssl.certificate.verification=true", "enable.ssl.certificate.verification would have no effect"),
        ("", "export KAFKA_SECURITY_PROTOCOL=SSL", "security.protocol is inside the value of another key"),
        ("", r#"{"acks":"all","sasl.password":"hunter2"}"#, "sasl.password is inside the value"),
        ("", "client.id=me\\\n  security.protocol = SSL", "security.protocol is inside the value"),
        ("", "security:\n  protocol: SASL_SSL", "protocol is not supported: did you mean security.protocol?"),
        ("", "sasl.password=hunter2", "sasl.password would have no effect"),
        ("", "security.protocol=", "expected one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL"),
        ("", "security.protocl=SSL", "did you mean security.protocol?"),
        ("", "securty.protocol=SSL", "did you mean security.protocol?"),
        ("", "producer.security.protocol=SSL", "write it as security.protocol"),
        ("", "security.protocol=SASL_SSL", "sasl.mechanism is not set, and its default, GSSAPI"),
        (plain, "ssl.key.password=hunter2", "because security.protocol is SASL_PLAINTEXT"),
        (plain, "security.protocol=SSL", "sasl.mechanism would have no effect"),
        (plain, "sasl.mechanisms=gssapi", "GSSAPI (Kerberos) is not supported"),
        (plain, "sasl.kerberos.keytab=hunter2", "sasl.kerberos.keytab is not supported: GSSAPI"),
        (plain, "sasl.password=", "sasl.password is missing"),
        (plain, "sasl.pasword=hunter2", "did you mean sasl.password?"),
        (plain, "sasl.oauthbearer.extensions=a=hunter2", "because sasl.mechanism is PLAIN"),
        (plain, "sasl.jaas.config=x.OAuthBearerLoginModule required;", "sasl.jaas.config would have no effect"),
        (oauth, "", "there is no token"),
        (oauth, "sasl.oauthbearer.client.secret=hunter2", "--oauth-token-command"),
        (oauth, "sasl.oauthbearer.config=principal=me", "enable.sasl.oauthbearer.unsecure.jwt is not true"),
        (JAVA, "ssl.crl.location=hunter2", "ssl.crl.location is not supported"),
        (JAVA, "ssl.keystore.password=hunter2", "ssl.keystore.password would have no effect"),
        (JAVA, "ssl.keystore.type=PKCS11", "ssl.keystore.type cannot be used: expected one of PEM"),
        (JAVA, "ssl.enabled.protocols=TLSv1.1", "TLSv1.2 or TLSv1.3"),
        (JAVA, "enable.ssl.certificate.verification=false", "always verified"),
    ];
    for (base, line, words) in cases {
        let error = resolve(&format!("{base}\n{line}")).expect_err(line);
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("hunter"), "{line}: {error}");
    }
}

#[test]
fn secrets_count_in_equality_and_never_show() {
    let (java, librdkafka) = (config(JAVA), config(LIBRDKAFKA));
    assert_eq!(librdkafka, librdkafka.clone().set("SASL_MECHANISM", "SCRAM-SHA-512").unwrap());
    assert_ne!(librdkafka, librdkafka.clone().set("sasl.password", "hunter3").unwrap());
    assert_ne!(java, config(&JAVA.replace("hunter2", "hunter3")));

    let tls =
        Tls::new().identity("hunter2").identity_password("hunter2").key_password("hunter2").trust_password("hunter2");
    let (sasl, token) = (Sasl::plain("hunter1", "hunter2"), OAuthToken::new("hunter2").extension("a", "hunter2"));
    let builder = Client::builder("a:1").config(&java).tls(tls.clone()).sasl(sasl.clone());
    let shown = format!("{java:?} {librdkafka:?} {tls:?} {sasl:?} {token:?} {builder:?}");
    assert!(!shown.contains("hunter") && !shown.contains("104, 117"), "{shown}");
}

#[test]
fn a_configuration_never_turns_off_what_a_setter_turned_on() {
    let mut choice = SecurityChoice::default();
    choice.set_tls(Tls::new());
    choice.set_sasl(tokens());
    choice.adopt(&config("security.protocol=PLAINTEXT\nsasl.oauthbearer.extensions=pool=7").values.security);
    let (tls, sasl) = choice.clone().resolve().unwrap();
    assert!(tls.is_some());
    assert_eq!(sasl.unwrap().extensions[0].0, "pool");

    choice.adopt(&config("sasl.username=me").values.security);
    assert!(choice.resolve().unwrap_err().to_string().contains("would have no effect"));
}

#[test]
fn a_password_is_not_sent_as_plain_when_a_later_configuration_asks_for_scram() {
    let (scram, plain) = (config("sasl.mechanisms=SCRAM-SHA-512"), || Sasl::plain("me", "hunter2"));
    let error = Client::builder("a:1").sasl(plain()).config(&scram).security.resolve().unwrap_err();
    assert!(error.to_string().starts_with("sasl.mechanisms would have no effect"), "{error}");
    let (_, sasl) = Client::builder("a:1").config(&scram).sasl(plain()).security.resolve().unwrap();
    assert_eq!(sasl.unwrap().mechanism, Mechanism::Plain);
}

#[test]
fn a_key_that_restates_the_default_changes_nothing() {
    let restated = config("security.protocol=SSL\nssl.protocol=TLSv1.3\nssl.keystore.type=JKS\nclient.id=ssl-protocol");
    let (tls, _) = Client::builder("a:1").config(&restated).security.resolve().unwrap();
    assert_eq!(tls.unwrap().options, Tls::new().options);
}

#[tokio::test]
async fn a_bootstrap_scheme_is_held_against_the_settings() {
    let builder = || Client::builder("SASL_PLAINTEXT://127.0.0.1:1");
    assert!(builder().build_lazy().unwrap_err().to_string().contains("asks for SASL"));
    builder().sasl(tokens()).build_lazy().unwrap();
    let error = Client::builder("a:1,sasl_ssl://b:1").sasl(tokens()).build_lazy().unwrap_err();
    assert!(error.to_string().contains("asks for TLS"), "{error}");
}
