//! A broker's host and port.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use snafu::Snafu;

use crate::error::{Compose, Error, ErrorKind, Result};

const DEFAULT_PORT: u16 = 9092;

/// A host, as configured or advertised, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    host: Arc<str>,
    port: u16,
}

#[derive(Debug, Snafu)]
enum BadBootstrap {
    #[snafu(display("no bootstrap server is given; expected HOST:PORT[,HOST:PORT...]"))]
    Empty,
    #[snafu(display("bootstrap server {entry:?} is not HOST:PORT, with a port from 1 to 65535"))]
    Malformed { entry: String },
    #[snafu(display(
        "a bootstrap server's scheme asks for {what}, which is not set up; set security.protocol to match"
    ))]
    Secured { what: &'static str },
}

impl Address {
    /// An address as a broker advertises it, unless its host or port is unusable.
    pub fn advertised(host: &str, port: i32) -> Option<Self> {
        let port = u16::try_from(port).ok().filter(|port| *port != 0)?;
        (!host.is_empty()).then(|| Self { host: host.into(), port })
    }

    /// Reads a list separated by commas or white space. The port defaults to 9092.
    pub(crate) fn parse_list(list: &str) -> Result<Vec<Self>> {
        let entries = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        entries
            .map(Self::parse)
            .collect::<Result<Vec<_>, _>>()
            .and_then(|addresses| if addresses.is_empty() { Err(BadBootstrap::Empty) } else { Ok(addresses) })
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))
    }

    /// Refuses a list in which a listener's name, as in `SASL_SSL://host`, asks for more than the client has.
    pub(crate) fn check_schemes(list: &str, tls: bool, sasl: bool) -> Result<()> {
        let entries = list.split(|c: char| c == ',' || c.is_whitespace());
        let schemes: Vec<_> = entries.filter_map(|entry| Some(entry.split_once("://")?.0.to_lowercase())).collect();
        let needs = [("ssl", tls, "TLS"), ("tls", tls, "TLS"), ("sasl", sasl, "SASL")];
        let unmet = needs.into_iter().find(|(word, has, _)| !has && schemes.iter().any(|scheme| scheme.contains(word)));
        unmet.map_or(Ok(()), |(.., what)| Err(Error::new(ErrorKind::InvalidInput, BadBootstrap::Secured { what })))
    }

    fn parse(entry: &str) -> Result<Self, BadBootstrap> {
        // What comes before an `@` is a login.
        let shown = || entry.rsplit_once('@').map_or(entry.to_owned(), |(_, address)| format!("…@{address}"));
        let malformed = || BadBootstrap::Malformed { entry: shown() };
        let rest = entry.split_once("://").map_or(entry, |(_, rest)| rest);
        let (host, port) = match rest.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']').ok_or_else(malformed)? {
                (host, "") => (host, None),
                (host, tail) => (host, Some(tail.strip_prefix(':').ok_or_else(malformed)?)),
            },
            None if rest.parse::<Ipv6Addr>().is_ok() => (rest, None),
            None => rest.rsplit_once(':').map_or((rest, None), |(host, port)| (host, Some(port))),
        };
        let port = port.map_or(Ok(DEFAULT_PORT), str::parse).map_err(|_| malformed())?;
        if !host.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c)) {
            return Err(malformed());
        }
        Self::advertised(host, port.into()).ok_or_else(malformed)
    }

    /// The host name or IP address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        if self.host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bootstrap_lists_are_read_as_people_write_them() {
        let list = Address::parse_list(" a:1, b ,PLAINTEXT://c:3 [::1]:4,::1,").unwrap();
        let shown: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["a:1", "b:9092", "c:3", "[::1]:4", "[::1]:9092"]);
    }

    #[test]
    fn unusable_bootstrap_lists_are_refused() {
        for list in ["", " , ", "a:", "a:0", "a:65536", ":1", "[::1", "[::1]x", "a/b:1"] {
            assert_eq!(Address::parse_list(list).unwrap_err().kind(), ErrorKind::InvalidInput, "{list:?}");
        }
    }
}
