//! Who the broker is, and who we are: TLS, SASL, and the files that hold keys.

mod sasl;
mod secret;
#[cfg(feature = "tls")]
mod stores;
mod tls;

pub mod parsers;

pub(crate) use sasl::{Login, Mechanism, Session, Unsigned, check_extension, explain_missing_login};
pub use sasl::{OAuthToken, Sasl};
pub(crate) use secret::Secret;
pub use tls::Tls;
pub(crate) use tls::{Connector, Source, Version};

use crate::error::Result;

/// What every connection of one client goes through.
#[derive(Debug, Default)]
pub(crate) struct Security {
    pub(crate) tls: Option<Connector>,
    pub(crate) sasl: Option<Login>,
}

impl Security {
    /// Checks the settings, and reads the files that they name.
    pub(crate) fn new(tls: Option<Tls>, sasl: Option<Sasl>) -> Result<Self> {
        Ok(Self { sasl: sasl.map(Login::new).transpose()?, tls: tls.map(Connector::new).transpose()? })
    }
}
