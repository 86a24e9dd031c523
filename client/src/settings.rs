//! A client's settings, once they are checked.

use std::time::Duration;

use crate::backoff::Backoff;
use crate::network::Address;

/// The settings that [`ClientBuilder`](crate::ClientBuilder) documents.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) bootstrap: Vec<Address>,
    pub(crate) client_id: String,
    /// The deadline of a whole call.
    pub timeout: Duration,
    /// Whether the user chose the timeout. Otherwise a commit may take as long as its transaction can live.
    pub timeout_is_chosen: bool,
    /// How long a broker may take over one request.
    pub request_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) max_idle: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) topic_max_idle: Duration,
    pub(crate) auto_create_topics: bool,
    pub(crate) max_reply_bytes: usize,
    /// The pauses between attempts at a request.
    pub retry_backoff: Backoff,
    pub(crate) reconnect_backoff: Backoff,
}
