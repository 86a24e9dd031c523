//! The attribute of the tests that need Apache Kafka. `fencepost_harness` re-exports it.

use std::env;

use proc_macro::TokenStream;

const MISSING: &str = env!("MISSING_PROGRAMS");

/// Makes a function a test that starts Apache Kafka or its Java client. An async one takes `tokio::test`'s arguments.
///
/// On a machine without a JDK, Maven or OpenSSL the test shows as ignored, with the reason. If
/// `FENCEPOST_REQUIRE_KAFKA` is set, as it is in CI, the build fails there.
///
/// A test whose first argument is `long` is ignored unless it is built with `FENCEPOST_LONG_TESTS=1`. A change of that
/// variable rebuilds only the crates that have such a test, and `--include-ignored` runs it with no rebuild.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let arguments = arguments.to_string();
    let after_long = arguments.strip_prefix("long");
    let arguments = after_long.map_or(arguments.as_str(), |rest| rest.trim_start_matches([',', ' ']));
    let is_async = function.clone().into_iter().any(|token| token.to_string() == "async");
    let mut attributes = if is_async { format!("#[::tokio::test({arguments})]") } else { "#[test]".to_owned() };
    if !MISSING.is_empty() {
        attributes += &format!(r#"#[cfg_attr(test, ignore = "it runs Apache Kafka, and PATH has no {MISSING}")]"#);
    } else if after_long.is_some() && !env::var("FENCEPOST_LONG_TESTS").is_ok_and(|value| value == "1") {
        attributes += r#"#[cfg_attr(test, ignore = "it is long, and runs with FENCEPOST_LONG_TESTS=1")]"#;
    }
    if after_long.is_some() {
        // Cargo rebuilds for a variable that the crate reads, and does not see one that a macro reads.
        attributes.insert_str(0, r#"const _: Option<&str> = option_env!("FENCEPOST_LONG_TESTS");"#);
    }
    let mut test: TokenStream = attributes.parse().expect("attributes are tokens");
    test.extend(function);
    test
}
