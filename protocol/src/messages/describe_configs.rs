//! DescribeConfigs: reads the settings of topics and brokers.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// The resources to read.
    DescribeConfigsRequest {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    /// One resource to read.
    DescribeConfigsResource {
        /// 2 for a topic and 4 for a broker.
        resource_type: i8,
        resource_name: String,
        /// Null asks for all settings.
        configuration_keys: Option<Vec<String>> = Some(Vec::new()),
    }

    /// The settings of each resource.
    DescribeConfigsResponse {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }

    /// One resource's settings.
    DescribeConfigsResult {
        error: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        resource_type: i8,
        resource_name: String,
        configs: Vec<DescribeConfigsResourceResult>,
    }

    /// One setting.
    DescribeConfigsResourceResult {
        name: String,
        /// Null if the setting is sensitive or has no value.
        value: Option<String> = Some(String::new()),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym>,
        config_type: i8 [3..],
        documentation: Option<String> [3..] = Some(String::new()),
    }

    /// One of the places that a setting can take its value from.
    DescribeConfigsSynonym {
        name: String,
        value: Option<String> = Some(String::new()),
        source: i8,
    }
}
