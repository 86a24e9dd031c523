//! What stands in for TLS in a build without it.

use std::io;

use snafu::Snafu;

use super::Tls;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::network::{Address, Network, Stream};

#[derive(Debug, Snafu)]
#[snafu(display("TLS is not in this build; turn on the feature `tls` of fencepost"))]
struct TlsOff;

/// There is none, so no connection that should be encrypted is made.
#[derive(Debug)]
pub(crate) enum Connector {}

impl Connector {
    pub(crate) fn new(_: Tls) -> Result<Self> {
        Err(Error::new(ErrorKind::Unsupported, TlsOff))
    }

    pub(crate) async fn secure(&self, _: Stream, _: &Address, _: &Network) -> Result<Stream> {
        match *self {}
    }

    pub(crate) fn explain_early_loss(&self, _: &io::Error, _: &Address, _: &Network) -> Option<Error> {
        match *self {}
    }
}
