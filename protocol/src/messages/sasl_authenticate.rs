//! SaslAuthenticate: one step of a login.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// The client's message, as the mechanism defines it.
    SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    /// The broker's message, or its refusal.
    SaslAuthenticateResponse {
        error: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        auth_bytes: Bytes,
        /// After the last step, how long the login holds. Zero means for ever.
        session_lifetime_ms: i64 [1..],
    }
}
