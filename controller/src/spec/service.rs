//! A spec's services. Each is parsed as a spec of its own, so that all checks apply to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use sandgate_proto::{Failure, v1};

use super::{
    Profile, Spec,
    limits::{MAX_ALIAS_BYTES, MAX_ITEMS, MAX_SERVICES},
    parse::{Checked, at_most, field},
};
use crate::model::Name;

#[derive(Clone)]
pub struct Service {
    /// Hardened if it states no profile: see [`Service::spec_under`].
    pub spec: Spec,
    pub states_profile: bool,
    pub depends_on: BTreeSet<String>,
    pub one_shot: bool,
}

impl Service {
    /// The spec to run. Most servers' images start as root and change their user, so the default
    /// is the capabilities of `dev` where the policy allows that profile.
    pub fn spec_under(&self, allows_dev: bool) -> Spec {
        let mut spec = self.spec.clone();
        if allows_dev && !self.states_profile {
            spec.profile = Profile::Dev;
            spec.cap_add.retain(|name| !Profile::Dev.capabilities().contains(&name.as_str()));
            spec.redacted.profile = Profile::Dev.to_string();
            spec.redacted.no_new_privileges = Some(spec.no_new_privileges);
        }
        spec
    }

    fn parse(service: v1::Service, parent: &v1::SandboxSpec) -> Result<Self, Failure> {
        if service.one_shot && service.ready.is_some() {
            return Err(Failure::invalid(
                "ready",
                "is set along with one_shot: give one of the two",
            ));
        }
        Ok(Self {
            states_profile: !service.profile.trim().is_empty(),
            depends_on: service.depends_on.into_iter().collect(),
            one_shot: service.one_shot,
            spec: Spec::parse(v1::SandboxSpec {
                network_mode: parent.network_mode.clone(),
                runtime: parent.runtime.clone(),
                run_entrypoint: true,
                image: service.image,
                entrypoint: service.entrypoint,
                command: service.command,
                env: service.env,
                ready: service.ready,
                ready_timeout_seconds: service.ready_timeout_seconds,
                aliases: service.aliases,
                user: service.user,
                working_dir: service.working_dir,
                profile: service.profile,
                mem_limit: service.mem_limit,
                cpus: service.cpus,
                pids_limit: service.pids_limit,
                disk_limit: service.disk_limit,
                shm_size: service.shm_size,
                cap_add: service.cap_add,
                volumes: service.volumes,
                read_only_root: service.read_only_root,
                platform: service.platform,
                ..Default::default()
            })?,
        })
    }
}

/// Clears the values of the services' `env` in `parent`.
pub(super) fn parse_all(
    parent: &mut v1::SandboxSpec,
) -> Result<BTreeMap<String, Service>, Failure> {
    field("services", at_most(parent.services.len(), MAX_SERVICES))?;
    let mut services = BTreeMap::new();
    for (name, service) in &parent.services {
        Name::parse(name).map_err(|error| Failure::invalid("services", error))?;
        field("services", host_name(name))?;
        let service = Service::parse(service.clone(), parent);
        services.insert(name.clone(), service.map_err(|failure| in_service(name, failure))?);
    }
    check_order(&services)?;
    parent.services.values_mut().flat_map(|each| each.env.values_mut()).for_each(String::clear);
    Ok(services)
}

fn check_order(services: &BTreeMap<String, Service>) -> Result<(), Failure> {
    let invalid = |name, problem| Err(in_service(name, Failure::invalid("depends_on", problem)));
    for (name, service) in services {
        if let Some(unknown) =
            service.depends_on.iter().find(|other| !services.contains_key(*other))
        {
            return invalid(name, format!("{unknown:?} is no service: name a key of `services`"));
        }
    }
    let mut waiting: BTreeSet<_> = services.keys().map(String::as_str).collect();
    while let Some(&first) = waiting.first() {
        let waits =
            |name: &str| services[name].depends_on.iter().any(|on| waiting.contains(on.as_str()));
        let Some(&next) = waiting.iter().find(|name| !waits(name)) else {
            let names = Vec::from_iter(waiting).join(", ");
            return invalid(first, format!("a cycle keeps {names} from starting: remove an entry"));
        };
        waiting.remove(next);
    }
    Ok(())
}

pub(super) fn aliases(names: &[String]) -> Checked<BTreeSet<String>> {
    at_most(names.len(), MAX_ITEMS)?;
    names.iter().map(|name| host_name(name)).collect()
}

/// The name becomes part of /etc/hosts and of `no_proxy`.
fn host_name(text: &str) -> Checked<String> {
    let is_label = |label: &str| {
        label.starts_with(|first: char| first.is_ascii_alphanumeric())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    if text.len() > MAX_ALIAS_BYTES
        || !text.split('.').all(is_label)
        || text.parse::<IpAddr>().is_ok()
    {
        return Err(format!("{text:?} is not a host name: write one such as db or db.internal"));
    }
    Ok(text.to_ascii_lowercase())
}

/// The names that resolve to loopback in a sandbox and its services, in lower case.
pub fn member_hosts(spec: &v1::SandboxSpec) -> BTreeSet<String> {
    let of_services =
        spec.services.iter().flat_map(|(name, each)| each.aliases.iter().chain([name]));
    of_services.chain(&spec.aliases).map(|name| name.to_ascii_lowercase()).collect()
}

/// Says which service a failure is about.
pub fn in_service(name: &str, mut failure: Failure) -> Failure {
    match failure.metadata.get_mut("field") {
        Some(field) if failure.message.starts_with(&format!("{field}:")) => {
            *field = format!("services.{name}.{field}");
            failure.message = format!("services.{name}.{}", failure.message);
        }
        _ => failure.message = format!("service {name}: {}", failure.message),
    }
    failure.with("service", name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_order_is_refused_exactly_if_it_has_a_cycle(
            edges in prop::collection::vec((0..5usize, 0..5usize), 0..8),
        ) {
            let mut reaches = [[false; 5]; 5];
            let mut spec = v1::SandboxSpec { image: "a".into(), ..Default::default() };
            for (from, row) in reaches.iter_mut().enumerate() {
                let own = edges.iter().filter(|edge| edge.0 == from);
                own.clone().for_each(|edge| row[edge.1] = true);
                let depends_on = own.map(|edge| format!("s{}", edge.1)).collect();
                let service = v1::Service { image: "a".into(), depends_on, ..Default::default() };
                spec.services.insert(format!("s{from}"), service);
            }
            for step in 0..125 {
                let (via, from, to) = (step / 25, step / 5 % 5, step % 5);
                reaches[from][to] |= reaches[from][via] && reaches[via][to];
            }
            prop_assert_eq!(Spec::parse(spec).is_err(), (0..5).any(|each| reaches[each][each]));
        }

        #[test]
        fn prop_a_host_name_is_one_word_in_a_list(text in "[aB1._, :#*\\n-]{0,6}") {
            if let Ok(name) = host_name(&text) {
                prop_assert!(!name.is_empty() && !name.starts_with(['.', '-']));
                prop_assert!(!name.contains([',', ' ', ':', '#', '*', '\n', 'B']));
            }
        }
    }
}
