//! A record as one line of JSON: what `consume --json` prints and `produce --format json` reads.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fencepost::{Batch, ConsumedRecord};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// Bytes or null. UTF-8 is a string, and anything else is `{"base64": ...}`.
#[derive(Debug, Default)]
pub(crate) struct Data<'a>(pub(crate) Option<Cow<'a, [u8]>>);

#[derive(Debug, Serialize)]
pub(crate) struct Printed<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Data<'a>,
    value: Data<'a>,
    headers: Vec<JsonHeader<'a>>,
}

/// Other fields are refused and `value` is required, so that a file of some other JSON is never sent as nulls.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parsed {
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    #[serde(default, deserialize_with = "whole")]
    pub(crate) partition: Option<i32>,
    #[serde(default, deserialize_with = "whole")]
    pub(crate) timestamp: Option<i64>,
    #[serde(default)]
    pub(crate) key: Data<'static>,
    pub(crate) value: Data<'static>,
    pub(crate) headers: Option<Vec<JsonHeader<'static>>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a header, as {"key": ..., "value": ...}"#)]
pub(crate) struct JsonHeader<'a> {
    pub(crate) key: Data<'a>,
    pub(crate) value: Data<'a>,
}

impl<'a> Printed<'a> {
    pub(crate) fn new(batch: &'a Batch, record: ConsumedRecord<'a>) -> Self {
        let data = |bytes: Option<&'a [u8]>| Data(bytes.map(Cow::Borrowed));
        let headers = record.headers().map(|h| JsonHeader { key: data(Some(h.key_bytes())), value: data(h.value()) });
        Self {
            topic: batch.topic(),
            partition: batch.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: data(record.key()),
            value: data(record.value()),
            headers: headers.collect(),
        }
    }
}

impl Parsed {
    pub(crate) fn from_line(line: &[u8]) -> Result<Self, String> {
        // A struct also deserializes from an array, by position.
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a JSON object".to_owned());
        }
        // The parser sees one line at a time, so its own line number is always 1.
        serde_json::from_slice(line).map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_deref().map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
            None => serializer.serialize_none(),
            Some(Ok(text)) => serializer.serialize_str(text),
            Some(Err(bytes)) => json!({ "base64": BASE64_STANDARD.encode(bytes) }).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Data<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asking for a newtype makes a missing field an error, where asking for an option would make it null.
        #[derive(Deserialize)]
        struct Present(Value);

        let bytes = match Present::deserialize(deserializer)?.0 {
            Value::Null => return Ok(Self(None)),
            Value::String(text) => text.into_bytes(),
            other => {
                let wrapped = other.as_object().filter(|fields| fields.len() == 1).and(other["base64"].as_str());
                let wrong = || D::Error::custom(r#"a key or value must be a string, null or {"base64": "..."}"#);
                let decoded = BASE64_STANDARD.decode(wrapped.ok_or_else(wrong)?);
                decoded.map_err(|error| D::Error::custom(format!("bad base64 ({error})")))?
            }
        };
        Ok(Self(Some(bytes.into())))
    }
}

/// Tools that hold every number as a float write `7.0` for 7.
fn whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let Some(value) = Option::<Value>::deserialize(deserializer)? else { return Ok(None) };
    let exact = value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2_f64.powi(53));
    let number = value.as_i64().or(exact.map(|float| float as i64)).and_then(|number| T::try_from(number).ok());
    let wrong = || D::Error::custom("a partition, or a timestamp in milliseconds, must be a whole number");
    number.map(Some).ok_or_else(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_may_have_a_point_but_no_fraction() {
        let parsed = Parsed::from_line(br#"{"value": null, "partition": 2.0, "timestamp": 1.7e12}"#).unwrap();
        assert_eq!((parsed.partition, parsed.timestamp), (Some(2), Some(1_700_000_000_000)));
        let seconds = Parsed::from_line(br#"{"value": null, "timestamp": 1700000000.5}"#).unwrap_err();
        assert!(seconds.contains("in milliseconds"), "{seconds}");
    }
}
