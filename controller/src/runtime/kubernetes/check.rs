//! What `sandgate doctor` is told about the cluster.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use sandgate_proto::{
    Failure,
    v1::{HostCheck, HostCheckResult},
};

use super::{
    api_server::call,
    settings::{Settings, Unenforced},
};
use crate::runtime::check;

/// Group, resource, subresource and verbs.
const PERMISSIONS: [(&str, &str, &str, &[&str]); 6] = [
    ("", "pods", "", &["create", "get", "list", "watch", "patch", "delete"]),
    ("", "pods", "exec", &["create", "get"]),
    ("", "configmaps", "", &["create", "get", "list", "watch", "patch", "delete"]),
    ("", "persistentvolumeclaims", "", &["create"]),
    ("", "events", "", &["list"]),
    ("networking.k8s.io", "networkpolicies", "", &["create", "list"]),
];

pub async fn run(client: &Client, namespace: &str, settings: &Settings) -> Vec<HostCheck> {
    use HostCheckResult::{Failed, Passed, Warning};
    let version = call("ask for the version", client.apiserver_version());
    let (version, missing) = match tokio::try_join!(version, missing_permissions(client, namespace))
    {
        Ok((version, missing)) => (version.git_version, missing.join(", ")),
        Err(failure) => {
            return vec![check("engine", Failed, &failure.message, "check the cluster")];
        }
    };
    let no_pids = "Kubernetes has no process limit for one pod";
    vec![
        check("engine", Passed, &format!("Kubernetes {version}, namespace {namespace}"), ""),
        match missing.is_empty() {
            true => {
                check("rights", Passed, "the controller has every permission that it needs", "")
            }
            false => {
                let remedy = "give the controller the Role from deploy/helm";
                check("rights", Failed, &format!("the controller may not: {missing}"), remedy)
            }
        },
        match settings.accepts(Unenforced::PidsLimit) {
            true => check("pids_limit", Warning, no_pids, "set podPidsLimit on the nodes"),
            false => {
                let remedy =
                    "set podPidsLimit on the nodes, and add pids_limit to accept_unenforced";
                check("pids_limit", Failed, no_pids, remedy)
            }
        },
        match settings.accepts(Unenforced::NetworkMode) {
            true => {
                let detail = "a sandbox runs even where NetworkPolicy is not enforced";
                check("network_mode", Warning, detail, "remove network_mode from accept_unenforced")
            }
            false => {
                let detail = "each sandbox is probed, and refused if it can reach the network";
                check("network_mode", Passed, detail, "")
            }
        },
    ]
}

async fn missing_permissions(client: &Client, namespace: &str) -> Result<Vec<String>, Failure> {
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut missing = Vec::new();
    for (group, resource, subresource, verbs) in PERMISSIONS {
        for verb in verbs {
            let resource_attributes = Some(ResourceAttributes {
                namespace: Some(namespace.to_owned()),
                group: Some(group.to_owned()),
                resource: Some(resource.to_owned()),
                subresource: Some(subresource.to_owned()),
                verb: Some((*verb).to_owned()),
                ..ResourceAttributes::default()
            });
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let answer =
                call("check its rights", reviews.create(&PostParams::default(), &review)).await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                missing.push(
                    format!("{verb} {resource}/{subresource}").trim_end_matches('/').to_owned(),
                );
            }
        }
    }
    Ok(missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_roles_grant_these_rights_and_no_others() {
        let rule = |(group, resource, subresource, verbs): (&str, &str, &str, &[&str])| {
            let resource = format!("{resource}/{subresource}");
            let (resource, verbs) = (resource.trim_end_matches('/'), verbs.join(", "));
            format!("- apiGroups: [{group}] resources: [{resource}] verbs: [{verbs}]")
        };
        for manifest in [
            include_str!("../../../../deploy/helm/sandgate/templates/rbac.yaml"),
            include_str!("../../../../deploy/sidecar/agent.yaml"),
        ] {
            let lines = manifest.lines().skip_while(|line| *line != "rules:").skip(1);
            let lines = lines.take_while(|line| *line != "---").map(str::trim);
            let rules: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
            assert_eq!(rules.join(" ").replace('"', ""), PERMISSIONS.map(rule).join(" "));
        }
    }
}
