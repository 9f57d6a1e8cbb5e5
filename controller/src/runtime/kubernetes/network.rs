//! The NetworkPolicy behind network mode `none`.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicySpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
    core::{Selector, SelectorExt},
};
use sandgate_proto::Failure;

use super::api_server::{call, ignore_status};
use crate::spec::{CREATED_BY_LABEL, NO_NETWORK};

/// Has the value `none` on the pods that the policy selects.
pub const NETWORK_LABEL: &str = "sandgate.network";

/// All installations in a namespace share this policy. It is never removed.
const POLICY_NAME: &str = "sandgate-no-network";

/// Creates the deny-all policy if it is missing. Returns the reason if a pod with these labels
/// would still not be isolated.
pub async fn deny_all(
    api: &Api<NetworkPolicy>,
    labels: &BTreeMap<String, String>,
) -> Result<Option<String>, Failure> {
    let mut policies = call("list network policies", api.list(&ListParams::default())).await?.items;
    if !policies.iter().any(|policy| policy.name_any() == POLICY_NAME) {
        let (options, policy) = (PostParams::default(), policy());
        call("create the network policy", ignore_status(&[409], api.create(&options, &policy)))
            .await?;
        policies.push(policy);
    }
    Ok(isolation_gap(&policies, labels))
}

fn policy() -> NetworkPolicy {
    let label = |key: &str, value: &str| Some(BTreeMap::from([(key.into(), value.into())]));
    NetworkPolicy {
        metadata: ObjectMeta {
            name: Some(POLICY_NAME.into()),
            labels: label(CREATED_BY_LABEL, "sandgate"),
            ..ObjectMeta::default()
        },
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(LabelSelector {
                match_labels: label(NETWORK_LABEL, NO_NETWORK),
                ..LabelSelector::default()
            }),
            policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
            ..NetworkPolicySpec::default()
        }),
    }
}

/// NetworkPolicies are additive, so any rule that selects the pod overrides the deny-all policy.
fn isolation_gap(policies: &[NetworkPolicy], labels: &BTreeMap<String, String>) -> Option<String> {
    let (mut ingress_denied, mut egress_denied) = (false, false);
    for policy in policies {
        let Some(spec) = &policy.spec else { continue };
        let selector = Selector::try_from(spec.pod_selector.clone().unwrap_or_default());
        if selector.is_ok_and(|selector| !selector.matches(labels)) {
            continue;
        }
        let governs = |direction| spec.policy_types.iter().flatten().any(|kind| kind == direction);
        let (ingress, egress) = (governs("Ingress"), governs("Egress"));
        if ingress && spec.ingress.iter().flatten().next().is_some()
            || egress && spec.egress.iter().flatten().next().is_some()
        {
            return Some(format!(
                "the NetworkPolicy {} allows traffic for the sandbox's pod, and should leave out \
                 pods with the label {NETWORK_LABEL}={NO_NETWORK}",
                policy.name_any()
            ));
        }
        ingress_denied |= ingress;
        egress_denied |= egress;
    }
    (!ingress_denied || !egress_denied).then(|| {
        format!("the NetworkPolicy {POLICY_NAME} was changed: delete it, and the controller creates it again")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn isolation_gap_beside(spec: Value) -> Option<String> {
        let other = json!({"metadata": {"name": "other"}, "spec": spec});
        let labels = BTreeMap::from([(NETWORK_LABEL.into(), NO_NETWORK.into())]);
        isolation_gap(&[policy(), serde_json::from_value(other).unwrap()], &labels)
    }

    #[test]
    fn a_rule_for_every_pod_opens_the_sandbox() {
        for (direction, rules) in [("Egress", "egress"), ("Ingress", "ingress")] {
            let spec = json!({"podSelector": {}, "policyTypes": [direction], rules: [{}]});
            assert!(isolation_gap_beside(spec).unwrap().contains("NetworkPolicy other allows"));
        }
    }

    #[test]
    fn a_rule_for_other_pods_does_not() {
        let others =
            json!({"matchExpressions": [{"key": NETWORK_LABEL, "operator": "DoesNotExist"}]});
        let spec = json!({"podSelector": others, "policyTypes": ["Egress"], "egress": [{}]});
        assert_eq!(isolation_gap_beside(spec), None);
    }

    #[test]
    fn a_policy_that_lost_a_direction_is_noticed() {
        let mut changed = policy();
        changed.spec.as_mut().unwrap().policy_types = Some(vec!["Ingress".into()]);
        let labels = BTreeMap::from([(NETWORK_LABEL.into(), NO_NETWORK.into())]);
        assert!(isolation_gap(&[changed], &labels).unwrap().contains("was changed"));
    }
}
