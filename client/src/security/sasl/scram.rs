//! SCRAM's messages and proofs (RFC 5802), without I/O. As in Kafka, names and passwords are not normalised.

use std::ops::RangeInclusive;

use fencepost_protocol::base64::Base64;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};
use snafu::{OptionExt, Snafu, ensure};

use super::Mechanism;
use crate::security::Secret;

/// Fewer make the proof cheap to attack, and more let a server keep the client busy. Kafka allows up to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=100_000;

#[derive(Debug, Snafu)]
pub(crate) enum Flaw {
    #[snafu(display("its SCRAM message is malformed"))]
    Malformed,
    #[snafu(display("its SCRAM nonce does not extend ours"))]
    Nonce,
    #[snafu(display("it asks for {iterations} SCRAM iterations, and only 4,096 to 100,000 are accepted"))]
    Iterations { iterations: u32 },
    #[snafu(display("it ended the SCRAM exchange with an error; check the user name and the password"))]
    Rejected,
    #[snafu(display("its SCRAM signature is wrong, so it does not know the password and may be an impostor"))]
    Signature,
}

/// The server's first message.
pub(crate) struct Challenge {
    text: String,
    nonce: String,
    pub(super) salting: Salting,
}

/// What the salted password depends on, besides the password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Salting {
    salt: Vec<u8>,
    iterations: u32,
}

impl Challenge {
    pub(crate) fn parse(message: &[u8], our_nonce: &str) -> Result<Self, Flaw> {
        let text = str::from_utf8(message).ok().context(MalformedSnafu)?;
        ensure!(!text.starts_with("e="), RejectedSnafu);
        let mut attributes = text.split(',');
        let mut next = |name| attributes.next().and_then(|pair| pair.strip_prefix(name)).context(MalformedSnafu);
        let (nonce, salt, iterations) = (next("r=")?, next("s=")?, next("i=")?);
        ensure!(nonce.len() > our_nonce.len() && nonce.starts_with(our_nonce), NonceSnafu);
        let salt = Base64::Standard.decode(salt).ok().filter(|salt| !salt.is_empty()).context(MalformedSnafu)?;
        let iterations = iterations.parse().ok().context(MalformedSnafu)?;
        ensure!(ITERATIONS.contains(&iterations), IterationsSnafu { iterations });
        Ok(Self { text: text.to_owned(), nonce: nonce.to_owned(), salting: Salting { salt, iterations } })
    }
}

impl Salting {
    /// It takes some milliseconds.
    pub(super) fn apply(&self, mechanism: Mechanism, password: &str) -> Vec<u8> {
        let (password, salt) = (password.as_bytes(), &self.salt);
        match mechanism {
            Mechanism::ScramSha512 => pbkdf2::pbkdf2_hmac_array::<Sha512, 64>(password, salt, self.iterations).into(),
            _ => pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password, salt, self.iterations).into(),
        }
    }
}

/// The signature in the server's last message.
pub(crate) fn signature(message: &[u8]) -> Result<Vec<u8>, Flaw> {
    ensure!(!message.starts_with(b"e="), RejectedSnafu);
    let first = str::from_utf8(message).ok().and_then(|text| text.split(',').next());
    first.and_then(|pair| Base64::Standard.decode(pair.strip_prefix("v=")?).ok()).context(MalformedSnafu)
}

/// The client's side of one exchange.
pub(super) struct Exchange {
    mechanism: Mechanism,
    /// The first message, without its header.
    bare: String,
}

/// The signature that only a server with the password can give.
pub(super) struct Expected(Vec<u8>);

impl Exchange {
    pub(super) fn new(mechanism: Mechanism, user: &str, nonce: &str, extensions: &[(String, Secret)]) -> Self {
        let extensions: String = extensions.iter().map(|(name, value)| format!(",{name}={}", value.0)).collect();
        Self { mechanism, bare: format!("n={},r={nonce}{extensions}", user.replace('=', "=3D").replace(',', "=2C")) }
    }

    pub(super) fn first(&self) -> String {
        format!("n,,{}", self.bare)
    }

    pub(super) fn last(&self, challenge: &Challenge, salted: &[u8]) -> (String, Expected) {
        let unproved = format!("c=biws,r={}", challenge.nonce);
        let transcript = format!("{},{},{unproved}", self.bare, challenge.text);
        let (proof, expected) = match self.mechanism {
            Mechanism::ScramSha512 => prove::<Sha512>(salted, transcript.as_bytes()),
            _ => prove::<Sha256>(salted, transcript.as_bytes()),
        };
        (format!("{unproved},p={}", Base64::Standard.encode(&proof)), expected)
    }
}

impl Expected {
    /// The signature is good for one attempt, so the time that comparing takes gives nothing away.
    pub(super) fn verify(self, message: &[u8]) -> Result<(), Flaw> {
        ensure!(signature(message)? == self.0, SignatureSnafu);
        Ok(())
    }
}

fn prove<H: EagerHash + Digest>(salted: &[u8], transcript: &[u8]) -> (Vec<u8>, Expected) {
    let hmac = |key: &[u8], text: &[u8]| {
        let keyed = <Hmac<H> as KeyInit>::new_from_slice(key).expect("HMAC takes a key of any length");
        keyed.chain_update(text).finalize().into_bytes().to_vec()
    };
    let client_key = hmac(salted, b"Client Key");
    let signature = hmac(&H::digest(&client_key), transcript);
    let proof = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
    (proof, Expected(hmac(&hmac(salted, b"Server Key"), transcript)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchange_matches_the_example_of_rfc_7677() {
        let (ours, both) = ("rOprNGfwEbeRWgbNEkqO", "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let exchange = Exchange::new(Mechanism::ScramSha256, "user", ours, &[]);
        assert_eq!(exchange.first(), format!("n,,n=user,r={ours}"));
        let challenge =
            Challenge::parse(format!("r={both},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes(), ours).unwrap();
        let salted = challenge.salting.apply(Mechanism::ScramSha256, "pencil");
        let last = || exchange.last(&challenge, &salted);
        assert_eq!(last().0, format!("c=biws,r={both},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        last().1.verify(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        for forged in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=6rri", "v=", "", "e=other-error"] {
            assert!(last().1.verify(forged.as_bytes()).is_err(), "{forged}");
        }
    }

    #[test]
    fn a_challenge_that_weakens_or_stalls_the_login_is_refused() {
        let cases = [
            ("r=abX,s=c2FsdA==,i=4095", "4095 SCRAM iterations"),
            ("r=abX,s=c2FsdA==,i=2000000000", "2000000000 SCRAM iterations"),
            ("r=ab,s=c2FsdA==,i=4096", "nonce"),
            ("r=Xab,s=c2FsdA==,i=4096", "nonce"),
            ("m=must,r=abX,s=c2FsdA==,i=4096", "malformed"),
            ("r=abX,s=,i=4096", "malformed"),
            ("r=abX,s=c2FsdA==,i=-1", "malformed"),
        ];
        for (message, words) in cases {
            let flaw = Challenge::parse(message.as_bytes(), "ab").err().expect(message);
            assert!(flaw.to_string().contains(words), "{message}: {flaw}");
        }
    }

    #[test]
    fn separators_in_a_user_name_are_escaped() {
        let delegated = [("tokenauth".to_owned(), Secret("true".to_owned()))];
        let exchange = Exchange::new(Mechanism::ScramSha512, "a=b,c", "x", &delegated);
        assert_eq!(exchange.first(), "n,,n=a=3Db=2Cc,r=x,tokenauth=true");
    }
}
