//! The options of the engine's build request.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{
    runtime::{BuildJob, DOCKERFILE_PATH},
    spec::NO_NETWORK,
};

const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

pub fn of(job: &BuildJob, is_podman: bool) -> String {
    let mut options = vec![
        ("dockerfile", DOCKERFILE_PATH.to_owned()),
        ("version", "1".into()),
        ("rm", "true".into()),
        ("forcerm", "true".into()),
        ("nocache", job.no_cache.to_string()),
    ];
    if is_podman {
        options.extend(podman_network(&job.network));
        options.push(("layers", "true".into()));
    } else {
        options.push(("networkmode", job.network.clone()));
        // It chooses among the platforms that one id can have in the containerd image store.
        options.push(("platform", job.platform.clone()));
    }
    if let Some(bytes) = job.limits.memory_bytes {
        options.extend([("memory", bytes.to_string()), ("memswap", bytes.to_string())]);
    }
    if let Some(cpus) = job.limits.cpus {
        let quota = (cpus * CPU_PERIOD_MICROSECONDS as f64).round();
        options.push(("cpuperiod", CPU_PERIOD_MICROSECONDS.to_string()));
        options.push(("cpuquota", quota.to_string()));
    }
    let encoded = options
        .iter()
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
    encoded.collect::<Vec<_>>().join("&")
}

/// Podman ignores Docker's values of `networkmode`, and then gives a step the host's network.
fn podman_network(network: &str) -> Vec<(&'static str, String)> {
    let (mode, namespace) = match network {
        NO_NETWORK => ("NetworkDisabled", json!({ "Name": "network" })),
        "host" => ("NetworkEnabled", json!({ "Name": "network", "Host": true })),
        "default" | "bridge" => ("NetworkEnabled", json!({ "Name": "network" })),
        name => ("NetworkEnabled", json!({ "Name": "network", "Path": name })),
    };
    vec![
        ("networkmode", mode.into()),
        ("nsoptions", json!([namespace, { "Name": "pid" }]).to_string()),
    ]
}
