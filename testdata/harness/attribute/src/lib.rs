//! The attribute of the tests that need Apache Kafka. `fencepost_harness` re-exports it.

use proc_macro::TokenStream;

const MISSING: &str = env!("MISSING_PROGRAMS");

/// Makes a function a test that starts Apache Kafka or its Java client. An async one takes `tokio::test`'s arguments.
///
/// On a machine without a JDK, Maven or OpenSSL the test shows as ignored, with the reason. If
/// `FENCEPOST_REQUIRE_KAFKA` is set, as it is in CI, the build fails there.
///
/// A test whose first argument is `long` takes too long for CI. It shows as ignored, and runs with `--ignored`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let arguments = arguments.to_string();
    let after_long = arguments.strip_prefix("long");
    let arguments = after_long.map_or(arguments.as_str(), |rest| rest.trim_start_matches([',', ' ']));
    let is_async = function.clone().into_iter().any(|token| token.to_string() == "async");
    let mut attributes = if is_async { format!("#[::tokio::test({arguments})]") } else { "#[test]".to_owned() };
    if !MISSING.is_empty() {
        attributes += &format!(r#"#[cfg_attr(test, ignore = "it runs Apache Kafka, and PATH has no {MISSING}")]"#);
    } else if after_long.is_some() {
        attributes += r#"#[cfg_attr(test, ignore = "it is long, and runs with --ignored")]"#;
    }
    let mut test: TokenStream = attributes.parse().expect("attributes are tokens");
    test.extend(function);
    test
}
