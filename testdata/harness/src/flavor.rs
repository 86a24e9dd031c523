//! The brokers that the tests run against.

/// A version of Apache Kafka together with the transaction protocol that it speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    /// Kafka 4.4.0 at `transaction.version` 2.
    V2,
    /// Kafka 4.4.0 at `transaction.version` 1.
    V1,
    /// Kafka 3.9.2 on KRaft.
    Kafka39,
    /// Kafka 2.8.2 on ZooKeeper.
    Kafka28,
}

impl Flavor {
    /// Every flavor, newest first.
    pub const ALL: [Self; 4] = [Self::V2, Self::V1, Self::Kafka39, Self::Kafka28];

    /// The Kafka release.
    pub const fn version(self) -> &'static str {
        match self {
            Self::V2 | Self::V1 => "4.4.0",
            Self::Kafka39 => "3.9.2",
            Self::Kafka28 => "2.8.2",
        }
    }

    /// The level of `transaction.version` that a cluster starts at, on releases that have the feature.
    pub const fn transaction_version(self) -> Option<i16> {
        match self {
            Self::V2 => Some(2),
            Self::V1 => Some(1),
            Self::Kafka39 | Self::Kafka28 => None,
        }
    }
}

/// Makes one test for each [`Flavor`] out of each async function, which is given that flavor's shared cluster.
///
/// The tests are named `name::v2`, `name::v1`, `name::kafka39` and `name::kafka28`. A list of those names in front
/// chooses among them.
///
/// ```
/// use fencepost_harness::{Flavor, on_every_broker};
///
/// on_every_broker! {
///     async fn new_topic_is_empty(cluster) {
///         let topic = cluster.topic(1).await;
///         assert!(cluster.committed(&topic).await.is_empty());
///     }
/// }
///
/// on_every_broker! {
///     [v2, v1, kafka39]
///     async fn runs_on_kraft(cluster) {
///         assert_ne!(cluster.flavor(), Flavor::Kafka28);
///     }
/// }
/// ```
#[macro_export]
macro_rules! on_every_broker {
    (@flavor v2) => { $crate::Flavor::V2 };
    (@flavor v1) => { $crate::Flavor::V1 };
    (@flavor kafka39) => { $crate::Flavor::Kafka39 };
    (@flavor kafka28) => { $crate::Flavor::Kafka28 };
    (@tests $name:ident [$($flavor:ident),+]) => {
        mod $name {$(
            #[$crate::test]
            async fn $flavor() {
                super::$name($crate::Cluster::shared($crate::on_every_broker!(@flavor $flavor)).await).await;
            }
        )+}
    };
    (@each $flavors:tt $($(#[$attribute:meta])* async fn $name:ident($cluster:ident) $body:block)+) => {$(
        $(#[$attribute])*
        async fn $name($cluster: &'static $crate::Cluster) $body
        $crate::on_every_broker!(@tests $name $flavors);
    )+};
    ([$($flavor:ident),+] $($functions:tt)+) => { $crate::on_every_broker!(@each [$($flavor),+] $($functions)+); };
    ($($(#[$attribute:meta])* async fn $name:ident($cluster:ident) $body:block)+) => {
        $crate::on_every_broker!(@each [v2, v1, kafka39, kafka28] $($(#[$attribute])* async fn $name($cluster) $body)+);
    };
}
