//! A pod's requests and limits: those that are asked for, and those that the cluster gives it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::{Value, json};

use super::{
    pod::SANDBOX_CONTAINER,
    quantity::{self, millicores},
    settings::Requests,
};
use crate::{
    model::describe_size,
    runtime::CreatePlan,
    spec::{EffectiveLimits, RequestedLimit},
};

const DISK: &str = "ephemeral-storage";

/// The `resources` of each of a pod's containers.
pub fn requested(effective: &EffectiveLimits, requests: &Requests) -> Value {
    let cpu = |cpus| format!("{}m", millicores(cpus));
    let limits = [
        ("cpu", effective.cpus.map(cpu)),
        ("memory", effective.memory_bytes.map(|bytes| bytes.to_string())),
        (DISK, effective.disk_bytes.map(|bytes| bytes.to_string())),
    ];
    let limits: BTreeMap<_, _> =
        limits.into_iter().filter_map(|(name, amount)| Some((name, amount?))).collect();
    let mut resources = json!({
        "limits": limits,
        "requests": {
            "cpu": cpu(requests.cpu.min(effective.cpus.unwrap_or(f64::MAX))),
            "memory": requests.memory.min(effective.memory_bytes.unwrap_or(u64::MAX)).to_string(),
        },
    });
    // Kubernetes itself requests as much as a disk limit.
    if let (Some(bytes), None) = (requests.disk, effective.disk_bytes) {
        resources["requests"][DISK] = json!(bytes.to_string());
    }
    resources
}

/// The limits of a pod's sandbox container.
pub struct PodLimits {
    pub millicores: Option<u64>,
    pub memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
}

impl PodLimits {
    pub fn of(pod: &Pod) -> Self {
        let limit = |name: &str| {
            let containers = &pod.spec.as_ref()?.containers;
            let sandbox =
                containers.iter().find(|container| container.name == SANDBOX_CONTAINER)?;
            quantity::parse(&sandbox.resources.as_ref()?.limits.as_ref()?.get(name)?.0)
        };
        let bytes = |name| limit(name).map(|bytes| bytes.round() as u64);
        Self {
            millicores: limit("cpu").map(millicores),
            memory_bytes: bytes("memory"),
            disk_bytes: bytes(DISK),
        }
    }
}

/// Corrects the plan to the limits of the pod that admission made of it. The cluster may add a
/// limit or lower a default. It may not loosen a limit, or change one that the spec states.
pub fn fit_to_admitted(plan: &mut CreatePlan, admitted: &Pod) -> Result<(), Failure> {
    let (spec, limits, given) = (&plan.spec, &mut plan.record.limits, PodLimits::of(admitted));
    let wanted_millicores = limits.cpus.map(millicores);
    let (cpus_stated, memory_stated) = (
        matches!(spec.cpus, RequestedLimit::Exactly(_)),
        matches!(spec.memory_bytes, RequestedLimit::Exactly(_)),
    );
    let cpus = |millicores| millicores as f64 / 1000.0;
    let describe_cpus: &dyn Fn(u64) -> String = &|millicores| cpus(millicores).to_string();
    for (field, wanted, given, is_stated, describe) in [
        ("cpus", wanted_millicores, given.millicores, cpus_stated, describe_cpus),
        ("mem_limit", limits.memory_bytes, given.memory_bytes, memory_stated, &describe_size),
        (
            "disk_limit",
            limits.disk_bytes,
            given.disk_bytes,
            spec.disk_bytes.is_some(),
            &describe_size,
        ),
    ] {
        let Some(wanted) = wanted else { continue };
        if !given.is_some_and(|given| given == wanted || (given < wanted && !is_stated)) {
            let given = given.map_or_else(|| "no limit".to_owned(), describe);
            let message = format!(
                "{field} would not be enforced: the cluster changes it from {} to {given}. Ask for \
                 what the cluster gives, or have the operator change `requests` in \
                 [sandboxes.kubernetes.template] or the cluster's admission rules",
                describe(wanted)
            );
            return Err(Failure::new(ErrorReason::NotEnforced, message).with("field", field));
        }
    }
    if given.millicores != wanted_millicores {
        limits.cpus = given.millicores.map(cpus);
        plan.guest.cpus = limits.cpus.unwrap_or_default();
    }
    (limits.memory_bytes, limits.disk_bytes) = (given.memory_bytes, given.disk_bytes);
    Ok(())
}
