//! A pod's requests and limits: those that are asked for, and those that the cluster gives it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::{Value, json};

use super::{
    containers,
    quantity::{self, millicores},
    settings::Settings,
};
use crate::{
    model::describe_size,
    runtime::CreatePlan,
    spec::{EffectiveLimits, RequestedLimit},
};

const DISK: &str = "ephemeral-storage";

/// The `resources` of the container of a sandbox or a service, and of those that prepare it.
pub fn requested(plan: &CreatePlan, settings: &Settings) -> Value {
    let (effective, requests) = (&plan.record.limits, &settings.template.requests);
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

/// The limits of one of a pod's containers.
#[derive(Clone, Debug)]
pub struct PodLimits {
    millicores: Option<u64>,
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
}

impl PodLimits {
    pub fn of(pod: &Pod, container: &str) -> Self {
        let limit = |name: &str| {
            let containers = &pod.spec.as_ref()?.containers;
            let found = containers.iter().find(|each| each.name == container)?;
            quantity::parse(&found.resources.as_ref()?.limits.as_ref()?.get(name)?.0)
        };
        let bytes = |name| limit(name).map(|bytes| bytes.round() as u64);
        Self {
            millicores: limit("cpu").map(millicores),
            memory_bytes: bytes("memory"),
            disk_bytes: bytes(DISK),
        }
    }

    /// What a resize has changed. A LimitRange may add a limit where the spec has none.
    pub fn drifted(&self, wanted: &EffectiveLimits) -> Vec<&'static str> {
        let (cpus, memory) = (wanted.cpus.map(millicores), wanted.memory_bytes);
        let differences = [
            ("cpus", cpus.is_some() && cpus != self.millicores),
            ("mem_limit", memory.is_some() && memory != self.memory_bytes),
        ];
        differences.into_iter().filter_map(|(field, differs)| differs.then_some(field)).collect()
    }
}

/// Corrects the plan to the limits of the pod that admission made of it. The cluster may add a
/// limit or lower a default. It may not loosen a limit, or change one that the spec states.
pub fn fit_to_admitted(plan: &mut CreatePlan, admitted: &Pod) -> Result<(), Failure> {
    for service in &mut plan.services {
        fit_to_admitted(service, admitted).map_err(|failure| service.record.about(failure))?;
    }
    let given = PodLimits::of(admitted, &containers::name(&plan.record));
    let (spec, limits) = (&plan.spec, &mut plan.record.limits);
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
