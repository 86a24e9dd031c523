//! `stuck`, and the markers that it suggests.

/// One test for each of these flavors, on its cluster that [lets a transaction hang](stage::lax).
macro_rules! where_hangs_happen {
    ([$($name:ident: $flavor:ident),+] $function:ident) => {
        mod $function {$(
            #[fencepost_harness::test]
            async fn $name() {
                super::$function(crate::stuck::stage::lax(fencepost_harness::Flavor::$flavor).await).await;
            }
        )+}
    };
    (everywhere: $($function:ident),+) => {
        $(where_hangs_happen!([v2: V2, v1: V1, kafka39: Kafka39, kafka28: Kafka28] $function);)+
    };
    (with_owners: $($function:ident),+) => {
        $(where_hangs_happen!([v2: V2, v1: V1, kafka39: Kafka39] $function);)+
    };
}

mod failures;
mod fencing;
mod guards;
mod scanning;
pub(crate) mod stage;
mod three_brokers;
mod verdicts;
mod wide;
