//! IncrementalAlterConfigs: changes some settings and leaves the others.

use crate::ErrorCode;
use crate::wire::{Length, message};

message! {
    /// The changes to make.
    IncrementalAlterConfigsRequest {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    /// The changes to one resource.
    AlterConfigsResource {
        /// 2 for a topic and 4 for a broker.
        resource_type: i8,
        resource_name: String,
        configs: Vec<AlterableConfig>,
    }

    /// A change to one setting.
    AlterableConfig {
        name: String,
        /// 0 sets, 1 deletes, 2 appends to a list and 3 takes from one.
        config_operation: i8,
        /// It may be a password, so `Debug` shows only its length.
        value: Option<String> shown (length_only) = Some(String::new()),
    }

    /// Whether each resource was changed.
    IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    /// One resource's answer.
    AlterConfigsResourceResponse {
        error: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        resource_type: i8,
        resource_name: String,
    }
}

fn length_only(value: &Option<String>) -> Option<Length> {
    value.as_ref().map(|value| Length(value.len()))
}
