//! `sasl.jaas.config`: `MODULE FLAG NAME=VALUE ... ;`, and its likeness in librdkafka.
//!
//! A stray quote makes part of a password look like anything else, so errors repeat only words that are known here.

use super::keys::{NO_KERBEROS, OWN_TOKENS};
use crate::config::value::Expected;
use crate::security::check_extension;

const SHAPE: &str = r#"one login module, as in `...PlainLoginModule required username="NAME" password="SECRET";`"#;

/// What a login module was given. It has no `Debug`.
#[derive(Default)]
pub(super) struct Jaas {
    pub(super) for_oauth: bool,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// The user and password are a delegation token's id and HMAC.
    pub(super) delegated: bool,
    pub(super) extensions: Vec<(String, String)>,
    /// Of an unsigned token.
    pub(super) claims: Vec<(String, String)>,
    pub(super) lifetime: Option<u32>,
}

impl Jaas {
    pub(super) fn parse(text: &str) -> Result<Self, Expected> {
        let mut words = Words(text);
        let (module, flag) = words.word().zip(words.word()).ok_or(SHAPE)?;
        // Frameworks put Kafka's classes under packages of their own.
        let for_oauth = match module.rsplit('.').next() {
            Some("PlainLoginModule" | "ScramLoginModule") => false,
            Some("OAuthBearerLoginModule") => true,
            Some("Krb5LoginModule") => return Err(format!("another module than Krb5LoginModule; {NO_KERBEROS}")),
            Some("IAMLoginModule") => return Err(format!("OAUTHBEARER in place of IAMLoginModule; {OWN_TOKENS}")),
            _ => return Err("PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule at its start".to_owned()),
        };
        if !["required", "requisite", "sufficient", "optional"].iter().any(|known| known.eq_ignore_ascii_case(flag)) {
            return Err("the word `required` after the login module".to_owned());
        }
        let mut jaas = Self { for_oauth, ..Self::default() };
        for position in 1_usize.. {
            let Some(name) = words.word() else { break };
            let value = if words.skip('=') { words.value() } else { None };
            let value = value.ok_or_else(|| format!(r#"NAME="VALUE" as option {position}, with \\" for a quote"#))?;
            jaas.set(name, value).map_err(|expected| format!("{expected} (option {position})"))?;
        }
        // Unquoted in a shell, the semicolon is lost.
        words.skip(';');
        if words.rest().is_empty() { Ok(jaas) } else { Err(SHAPE.to_owned()) }
    }

    /// `sasl.oauthbearer.config`, as librdkafka's handler for unsigned tokens reads it.
    pub(super) fn of_librdkafka(text: &str) -> Result<Self, Expected> {
        let expected = "principal=NAME, and at will scope=, lifeSeconds= and extension_NAME=, with spaces between";
        let mut jaas = Self { for_oauth: true, ..Self::default() };
        for item in text.split_whitespace() {
            let (name, value) = match item.split_once('=').ok_or(expected)? {
                ("principal", value) => ("unsecuredLoginStringClaim_sub", value.to_owned()),
                ("scope", value) => ("unsecuredLoginStringClaim_scope", value.replace(',', " ")),
                ("lifeSeconds", value) => ("unsecuredLoginLifetimeSeconds", value.to_owned()),
                (name, value) => (name, value.to_owned()),
            };
            jaas.set(name, value).map_err(|_| expected)?;
        }
        Ok(jaas)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), Expected> {
        match (self.for_oauth, name, name.split_once('_')) {
            (false, "username", _) => self.user = Some(value),
            (false, "password", _) => self.password = Some(value),
            (false, "tokenauth", _) => self.delegated = value.eq_ignore_ascii_case("true"),
            (true, _, Some(("extension" | "unsecuredLoginExtension", name))) => {
                check_extension(name, &value).map_err(|rule| format!("a valid extension: {rule}"))?;
                self.extensions.push((name.to_owned(), value));
            }
            (true, _, Some(("unsecuredLoginStringClaim", name))) => self.claims.push((name.to_owned(), value)),
            (true, "unsecuredLoginLifetimeSeconds", _) => {
                self.lifetime = Some(value.parse().map_err(|_| "a whole number of seconds")?);
            }
            (true, "clientId" | "clientSecret" | "scope", _) => return Err(format!("no {name}; {OWN_TOKENS}")),
            (_, "serviceName", _) => return Err(format!("no serviceName; {NO_KERBEROS}")),
            (false, ..) => return Err("only the options username, password and tokenauth".to_owned()),
            (true, ..) => {
                return Err("only the options extension_NAME, unsecuredLoginExtension_NAME, \
                            unsecuredLoginStringClaim_NAME and unsecuredLoginLifetimeSeconds"
                    .to_owned());
            }
        }
        Ok(())
    }
}

struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    /// What is left after white space and comments.
    fn rest(&mut self) -> &'a str {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => return self.0,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, after)| after);
        }
    }

    fn skip(&mut self, mark: char) -> bool {
        self.rest().strip_prefix(mark).map(|after| self.0 = after).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        self.until(&['=', ';', '"', '\''])
    }

    fn until(&mut self, ends: &[char]) -> Option<&'a str> {
        let rest = self.rest();
        let word;
        (word, self.0) =
            rest.split_at(rest.find(|c: char| c.is_whitespace() || ends.contains(&c)).unwrap_or(rest.len()));
        Some(word).filter(|word| !word.is_empty())
    }

    /// Escapes between quotes are those of Java's `StreamTokenizer`.
    fn value(&mut self) -> Option<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|quote| self.skip(*quote)) else {
            return self.until(&[';']).map(str::to_owned);
        };
        let (mut value, mut characters) = (String::new(), self.0.chars());
        loop {
            value.push(match characters.next()? {
                '\\' => escaped(&mut characters)?,
                character if character == quote => break,
                character => character,
            });
        }
        self.0 = characters.as_str();
        Some(value)
    }
}

fn escaped(characters: &mut std::str::Chars<'_>) -> Option<char> {
    let first = characters.next()?;
    let Some(mut code) = first.to_digit(8) else {
        return Some("abfnrtv".find(first).map_or(first, |at| b"\x07\x08\x0c\n\r\t\x0b"[at].into()));
    };
    for _ in 0..if code <= 3 { 2 } else { 1 } {
        let Some(digit) = characters.clone().next().and_then(|next| next.to_digit(8)) else { break };
        characters.next();
        code = code * 8 + digit;
    }
    char::from_u32(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_java_reads_them() {
        let cases = [
            (r#"password="a b;=/*'";"#, "a b;=/*'"),
            (r#"password = 'a"b' ; // the last"#, "a\"b"),
            (r#"/* old */ password="\"\\\101\t\q";"#, "\"\\A\tq"),
            ("password=se-cret_1", "se-cret_1"),
        ];
        for (options, password) in cases {
            let jaas = Jaas::parse(&format!("shaded.ScramLoginModule REQUIRED\n username=\"me\"{options}")).unwrap();
            assert_eq!((jaas.user.as_deref(), jaas.password.as_deref()), (Some("me"), Some(password)));
        }
    }

    #[test]
    fn a_refusal_says_what_is_wrong_and_repeats_nothing() {
        let cases = [
            ("hunter2", "one login module"),
            ("hunter2 required;", "PlainLoginModule, "),
            ("x.PlainLoginModule hunter2;", "`required`"),
            ("x.PlainLoginModule required password=\"hunter2;", "option 1"),
            ("x.PlainLoginModule required password=\"a\"hunter2=\"b\";", "only the options"),
            ("x.PlainLoginModule required; x.PlainLoginModule required password=hunter2;", "one login module"),
            ("com.sun.security.auth.module.Krb5LoginModule required keyTab=\"hunter2\";", "GSSAPI"),
            ("x.OAuthBearerLoginModule required clientSecret=\"hunter2\";", "no clientSecret; give OAuth tokens"),
        ];
        for (text, words) in cases {
            let expected = Jaas::parse(text).err().expect(text);
            assert!(expected.contains(words) && !expected.contains("hunter2"), "{text}: {expected}");
        }
    }
}
