//! The attribute of the tests that need Apache Kafka. `fencepost_harness` re-exports it.

use proc_macro::TokenStream;

const MISSING: &str = env!("MISSING_PROGRAMS");

/// Makes an async function a test that starts Apache Kafka or its Java client. Its arguments are `tokio::test`'s.
///
/// On a machine without a JDK, Maven or OpenSSL the test shows as ignored, with the reason. If
/// `FENCEPOST_REQUIRE_KAFKA` is set, as it is in CI, the build fails there.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut attributes = format!("#[::tokio::test({arguments})]");
    if !MISSING.is_empty() {
        attributes += &format!(r#"#[cfg_attr(test, ignore = "it runs Apache Kafka, and PATH has no {MISSING}")]"#);
    }
    let mut test: TokenStream = attributes.parse().expect("attributes are tokens");
    test.extend(function);
    test
}
