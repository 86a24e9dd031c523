//! OAuth tokens from a file or a command.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clap::Args;
use fencepost::{Config, OAuthToken, Sasl};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::failure::{Exit, Failure, Result};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Args, Clone, Default)]
pub(crate) struct TokenSource {
    /// Log in with the OAuth token in this file, which is read again when a new one is needed
    #[arg(long = "oauth-token-file", global = true, value_name = "FILE", id = "oauth_token_file")]
    pub(crate) file: Option<PathBuf>,
    /// Log in with the OAuth token that this shell command prints
    #[arg(long = "oauth-token-command", global = true, value_name = "COMMAND", id = "oauth_token_command")]
    pub(crate) command: Option<String>,
}

impl TokenSource {
    /// The login, if a flag asks for one.
    pub(crate) fn sasl(&self, config: &Config) -> Result<Option<Sasl>> {
        let bad = |message| Err(Failure::new(Exit::BadInput, message));
        match (&self.file, &self.command) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => bad("give --oauth-token-file or --oauth-token-command, not both"),
            // Whether a token may travel unencrypted is not for a default to say.
            _ if !config.security_protocol().is_some_and(|protocol| protocol.starts_with("SASL")) => {
                bad("an OAuth token needs security.protocol=SASL_SSL, or SASL_PLAINTEXT to send it unencrypted")
            }
            _ => {
                let source = self.clone();
                Ok(Some(Sasl::oauth_bearer(move || source.clone().fetch())))
            }
        }
    }

    async fn fetch(self) -> Result<OAuthToken, String> {
        let bytes = match self.file {
            Some(path) => {
                let reading = tokio::task::spawn_blocking(move || {
                    let mut bytes = Vec::new();
                    let read = File::open(&path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
                    read.map(|_| bytes).map_err(|error| unreadable(&path, &error))
                });
                reading.await.map_err(|error| error.to_string())??
            }
            None => output_of(&self.command.unwrap_or_default()).await?,
        };
        if bytes.len() as u64 > MAX_BYTES {
            return Err("it is over 1 MiB".to_owned());
        }
        let (token, lifetime) = parse(&bytes, SystemTime::now())?;
        Ok(lifetime.into_iter().fold(OAuthToken::new(token), OAuthToken::expires_in))
    }
}

/// What was given as a path may be the token. Every JWT begins in the same way.
fn unreadable(path: &Path, error: &std::io::Error) -> String {
    let text = path.to_string_lossy();
    if text.len() >= 200 || text.contains("eyJ") {
        return format!("cannot read the file: {error}; --oauth-token-file takes a path, not the token itself");
    }
    format!("cannot read {path:?}: {error}")
}

/// Standard input is kept from the command, because it may hold the records to produce.
async fn output_of(line: &str) -> Result<Vec<u8>, String> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let failed = |error| format!("cannot run --oauth-token-command: {error}");
    let mut command = Command::new(shell);
    command.args([flag, line]).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    let (mut child, mut bytes) = (command.spawn().map_err(failed)?, Vec::new());
    if let Some(output) = child.stdout.take() {
        output.take(MAX_BYTES + 1).read_to_end(&mut bytes).await.map_err(failed)?;
    }
    match child.wait().await.map_err(failed)? {
        status if status.success() || bytes.len() as u64 > MAX_BYTES => Ok(bytes),
        status => Err(format!("--oauth-token-command failed ({status})")),
    }
}

/// A token by itself or in a token endpoint's JSON, and how long it lasts if it says.
fn parse(bytes: &[u8], now: SystemTime) -> Result<(String, Option<Duration>), String> {
    // A token is ASCII, so this drops a byte order mark and reads UTF-16.
    let text: String = bytes.iter().filter(|byte| (1..0x80).contains(*byte)).map(|byte| char::from(*byte)).collect();
    let token = match serde_json::from_str(&text) {
        Ok(Value::Object(fields)) => {
            fields.get("access_token").and_then(Value::as_str).ok_or("its JSON has no access_token")?.to_owned()
        }
        _ => text.trim().trim_matches('"').trim_start_matches("Bearer ").to_owned(),
    };
    let lifetime = token.split('.').nth(1).and_then(|payload| {
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
        Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?.checked_sub(now.duration_since(UNIX_EPOCH).ok()?)
    });
    Ok((token, lifetime))
}

/// The command line may hold a secret.
impl std::fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TokenSource").field("file", &self.file).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_found_however_it_was_saved() {
        let token = format!("e30.{}.", URL_SAFE_NO_PAD.encode(r#"{"exp":1060}"#));
        let texts =
            [format!("\u{feff}{token}\r\n"), format!("Bearer {token}"), format!(r#"{{"access_token":"{token}"}}"#)];
        let utf16 = texts[0].encode_utf16().flat_map(u16::to_le_bytes).collect();
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(parse(&bytes, now), Ok((token.clone(), Some(Duration::from_secs(60)))));
        }
        assert_eq!(parse(b"opaque", now), Ok(("opaque".to_owned(), None)));
        assert!(parse(br#"{"error":"invalid_client"}"#, now).is_err());
    }
}
