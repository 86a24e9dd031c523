//! Error codes and API keys against Java's.

use std::collections::BTreeMap;

use fencepost_protocol::{ApiKey, ErrorCode};

use crate::fixtures;

fn table(name: &str) -> BTreeMap<i16, String> {
    let text = fixtures::text(name);
    let rows = text.lines().map(|line| line.split_once(' ').unwrap());
    rows.map(|(code, rest)| (code.parse().unwrap(), rest.to_owned())).collect()
}

#[test]
fn the_error_table_is_javas() {
    let known = (i16::MIN..=i16::MAX).map(ErrorCode::new).filter(|error| error.name().is_some());
    let ours: BTreeMap<_, _> = known.map(|error| (error.code(), format!("{error} {}", error.is_retriable()))).collect();
    assert_eq!(ours, table("frames/error-codes.txt"));
}

#[test]
fn an_unknown_error_code_is_carried_and_is_neither_ok_nor_retriable() {
    let error = ErrorCode::new(999);
    assert_eq!((error.code(), error.name(), error.is_ok(), error.is_retriable()), (999, None, false, false));
    assert_eq!(error.to_string(), "error 999");
    assert!(ErrorCode::default().is_ok());
}

#[test]
fn api_keys_print_as_javas_names_or_as_numbers() {
    for (code, name) in table("frames/api-keys.txt") {
        let ours = ApiKey::new(code).to_string();
        assert!(ours == name || ours == format!("API {code}"), "key {code} is {name}, not {ours}");
    }
    assert_eq!(ApiKey::PRODUCE.to_string(), "Produce");
    assert_eq!(ApiKey::new(999).to_string(), "API 999");
}
