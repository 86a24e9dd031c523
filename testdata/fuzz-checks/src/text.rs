//! What users store and configure.

use fencepost_client::Config;
use fencepost_client::seam::parsers;
use fencepost_txn::{SinkState, Token};

/// Either form of a token or a sink's state. What reads is written back to an equal value, in both forms.
pub(crate) fn stored(input: &[u8]) -> bool {
    // No mutation would get past the checksum, so each input is also tried with a right one.
    let mut mended = input[..input.len().saturating_sub(4)].to_vec();
    mended.extend(crc32c::crc32c(&mended).to_be_bytes());
    let text = String::from_utf8_lossy(input);

    let tokens = [text.parse::<Token>(), Token::from_bytes(input), Token::from_bytes(&mended)];
    for token in tokens.iter().flatten() {
        assert_eq!(&token.to_string().parse::<Token>().unwrap(), token);
        assert_eq!(&Token::from_bytes(&token.to_bytes()).unwrap(), token);
        std::hint::black_box((token.expires_at(), token.prepared_at(), token.record_count()));
    }
    let states = [text.parse::<SinkState>(), SinkState::from_bytes(input), SinkState::from_bytes(&mended)];
    for state in states.iter().flatten() {
        assert_eq!(&state.to_string().parse::<SinkState>().unwrap(), state);
    }
    tokens[..2].iter().any(Result::is_ok) || states[..2].iter().any(Result::is_ok)
}

/// A properties file. Reading it twice sets nothing more, and nothing that is said of it can steer a terminal.
pub(crate) fn properties(input: &[u8]) -> bool {
    let read = Config::new().with_properties(input);
    let said = match &read {
        Ok(config) => {
            assert_eq!(&config.clone().with_properties(input).unwrap(), config);
            config.warnings().iter().map(ToString::to_string).collect()
        }
        Err(error) => error.to_string(),
    };
    assert!(!said.contains(['\u{1b}', '\r']), "{said:?}");
    read.is_ok()
}

/// A JAAS line. White space around it changes nothing.
pub(crate) fn jaas(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let accepted = parsers::jaas(&text);
    assert_eq!(parsers::jaas(&format!(" {text} ")), accepted);
    accepted
}

/// A JKS store or a PEM file. A store that opens with its checksum verified also opens without.
pub(crate) fn key_stores(input: &[u8]) -> bool {
    let (verified, unverified) =
        (parsers::jks(input, Some("secret"), Some("secret")), parsers::jks(input, None, Some("secret")));
    assert!(unverified || !verified);
    parsers::pem(input) | unverified
}

/// A SCRAM server's message. One that has neither the client's nonce nor a signature is never accepted.
pub(crate) fn scram(input: &[u8]) -> bool {
    let (accepted, text) = (parsers::scram(input, "nonce"), String::from_utf8_lossy(input));
    assert!(!accepted || text.contains("r=nonce") || text.contains("v="));
    accepted
}
