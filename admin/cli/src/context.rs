//! What every command starts from: the configuration, and the way to the cluster.

use std::ffi::OsString;
use std::time::Duration;

use fencepost::{Client, Config, ErrorKind, Sasl, Topic};
use fencepost_client::seam::with_default_timeout;

use crate::arguments::{Common, Sources};
use crate::failure::{Exit, Failure, Result};
use crate::oauth::TokenSource;
use crate::output::{self, Output, text};

const DEFAULT_SERVERS: &str = "localhost:9092";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest id that Kafka allows. Only a token is longer.
const LONGEST_OPERAND: usize = 32_767;

pub(crate) struct Context<'a> {
    pub(crate) config: Config,
    pub(crate) output: &'a Output,
    servers: Option<String>,
    timeout: Option<Duration>,
    sources: Sources,
    tokens: TokenSource,
    login: Option<Sasl>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(common: Common, sources: Sources, output: &'a Output) -> Result<Self> {
        let mut config = sources.files.iter().try_fold(Config::new(), Config::with_file)?;
        for property in &sources.properties {
            let malformed = || Failure::new(Exit::BadInput, "-X takes KEY=VALUE, and one has no '='");
            let (key, value) = property.split_once('=').ok_or_else(malformed)?;
            config = config.set(key, value)?;
        }
        config.warnings().iter().for_each(output::warn);
        let servers = common.bootstrap_server.or_else(|| config.bootstrap_servers().map(str::to_owned));
        let login = common.tokens.sasl(&config)?;
        Ok(Self { config, output, servers, timeout: common.timeout, sources, tokens: common.tokens, login })
    }

    /// Whether the user has named a cluster.
    pub(crate) fn has_servers(&self) -> bool {
        self.servers.is_some()
    }

    /// The same output and deadline for a broker of our own, to which the user's settings and logins do not apply.
    pub(crate) fn plaintext_at(&self, servers: String) -> Self {
        let (config, sources, tokens) = Default::default();
        Self {
            config,
            output: self.output,
            servers: Some(servers),
            timeout: self.timeout,
            sources,
            tokens,
            login: None,
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let builder = Client::builder(self.servers.as_deref().unwrap_or(DEFAULT_SERVERS));
        let mut builder = with_default_timeout(builder, DEFAULT_TIMEOUT).config(&self.config);
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(login) = &self.login {
            builder = builder.sasl(login.clone());
        }
        builder.connect().await.map_err(|error| match (error.kind(), &self.servers) {
            (ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::Tls | ErrorKind::Authentication, _) => {
                error.into()
            }
            (_, Some(_)) => Failure::from(error).hint("check the address, and that a broker listens there"),
            (_, None) => Failure::from(error).hint("name your brokers with -b HOST:PORT"),
        })
    }

    /// Looks a topic up, and suggests creating one that is missing.
    pub(crate) async fn topic(&self, client: &Client, name: &str) -> Result<Topic> {
        client.topic(name).await.map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => {
                Failure::from(error).hint(format!("to create it: {}", self.command("topic create", name)))
            }
            _ => error.into(),
        })
    }

    /// A command line for the same cluster, safe to paste.
    pub(crate) fn command(&self, verb: &str, operand: &str) -> String {
        if operand.len() > LONGEST_OPERAND {
            // A system limits the length of a program's arguments, but not of those of a shell's own `echo`.
            return format!("echo {} | {} {verb} -", text::quoted(operand), text::command_line(&self.repeated_flags()));
        }
        let end_of_flags = if operand.starts_with('-') { " --" } else { "" };
        format!("{} {verb}{end_of_flags} {}", text::command_line(&self.repeated_flags()), text::quoted(operand))
    }

    /// The arguments of a command for the same cluster, with `words` first, so that a reader sees at once what it does.
    pub(crate) fn arguments(&self, words: &[impl AsRef<str>], operands: &[&str]) -> Vec<String> {
        let mut words = words.iter().map(|word| word.as_ref().to_owned());
        let (verb, operands) = (words.next(), operands.iter().map(|operand| (*operand).to_owned()));
        let flags = words.chain(self.repeated_flags());
        if operands.clone().any(|operand| operand.starts_with('-')) {
            return verb.into_iter().chain(flags).chain(["--".to_owned()]).chain(operands).collect();
        }
        verb.into_iter().chain(operands).chain(flags).collect()
    }

    /// Those [`arguments`](Self::arguments) as a line that is safe to paste.
    pub(crate) fn line(&self, words: &[impl AsRef<str>], operands: &[&str]) -> String {
        text::command_line(&self.arguments(words, operands))
    }

    /// Says so if suggested commands may not work as they are printed.
    pub(crate) fn warn_of_unrepeated_flags(&self) {
        if self.tokens.command.is_some() || !self.sources.properties.iter().all(|property| is_repeated(property)) {
            output::warn("printed commands leave out any -X or token command that may hold a secret; add yours again");
        }
    }

    /// The flags that lead to the same cluster, less those that may hold secrets.
    fn repeated_flags(&self) -> Vec<String> {
        let servers = self.servers.iter().map(|servers| ("-b", servers.into()));
        let files = self.sources.files.iter().map(|file| ("-F", file.to_string_lossy()));
        let properties = self.sources.properties.iter().filter(|property| is_repeated(property));
        let token_file = self.tokens.file.iter().map(|file| ("--oauth-token-file", file.to_string_lossy()));
        let flags = servers.chain(files).chain(properties.map(|property| ("-X", property.into()))).chain(token_file);
        flags.flat_map(|(flag, value)| text::flag(flag, &value)).collect()
    }

    /// The flags that give a child process the same cluster and settings.
    pub(crate) fn flags(&self) -> Vec<OsString> {
        let servers = self.servers.iter().map(|servers| ("-b", servers.into()));
        let timeout = self.timeout.map(|timeout| ("--timeout", format!("{}ms", timeout.as_millis()).into()));
        let files = self.sources.files.iter().map(|file| ("-F", file.into()));
        let properties = self.sources.properties.iter().map(|property| ("-X", property.into()));
        let token_file = self.tokens.file.iter().map(|file| ("--oauth-token-file", file.into()));
        let token_command = self.tokens.command.iter().map(|line| ("--oauth-token-command", line.into()));
        let flags = servers.chain(timeout).chain(files).chain(properties).chain(token_file).chain(token_command);
        flags.flat_map(|(flag, value)| [flag.into(), value]).collect()
    }
}

/// Whether `KEY=VALUE` says how to connect and is no secret. Without the protocol, a pasted command could send a file's
/// password unencrypted.
fn is_repeated(property: &str) -> bool {
    let key = property.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
    let words: Vec<_> = key.split(['.', '_', '-']).collect();
    matches!(
        words[..],
        ["security", "protocol"]
            | ["sasl", "mechanism" | "mechanisms"]
            | ["ssl", .., "location" | "type" | "algorithm" | "protocol" | "protocols" | "suites"]
    )
}
