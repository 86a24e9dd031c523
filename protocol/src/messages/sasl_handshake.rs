//! SaslHandshake: begins a login, on a new connection or on one whose session is ending.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// After version 0 the login goes on in bare frames, and after version 1 in SaslAuthenticate.
    SaslHandshakeRequest {
        mechanism: String,
    }

    /// A listener without SASL answers `ILLEGAL_SASL_STATE`.
    SaslHandshakeResponse {
        error: ErrorCode,
        /// Those that the listener offers.
        mechanisms: Vec<String>,
    }
}
