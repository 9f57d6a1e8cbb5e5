use std::time::Duration;

use sandgate_proto::v1;

use crate::{Secret, Service, container_setters::container_setters};

/// The settings of a new sandbox. A field that is not set is not sent, and takes the controller's
/// hardened default. The controller checks the values.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct SandboxSpec(v1::SandboxSpec);

impl SandboxSpec {
    /// An image, which is pulled if missing, or `snapshot://NAME`.
    pub fn new(image: impl Into<String>) -> Self {
        Self(v1::SandboxSpec { image: image.into(), ..Default::default() })
    }

    container_setters!();

    /// Unique per owner. `find` and `get_or_create` look a sandbox up by its name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// `hardened` (the default), or `dev`, under which apt, sudo and other users work. A profile
    /// only chooses defaults: a field that is set wins.
    pub fn profile(mut self, profile: impl Into<String>) -> Self {
        self.0.profile = profile.into();
        self
    }

    pub fn working_dir(mut self, path: impl Into<String>) -> Self {
        (self.0.working_dir, self.0.keep_image_working_dir) = (path.into(), false);
        self
    }

    pub fn keep_image_working_dir(mut self) -> Self {
        (self.0.working_dir, self.0.keep_image_working_dir) = (String::new(), true);
        self
    }

    /// Rounded up to whole seconds.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        self.0.max_lifetime_seconds = Some(whole_seconds(lifetime));
        self
    }

    /// Rounded up to whole seconds.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.0.idle_timeout_seconds = Some(whole_seconds(timeout));
        self
    }

    /// If the sandbox has stopped for idleness, a command, a file call or a connection to a port
    /// starts it again, with its files and without its processes.
    pub fn resume_on_use(mut self, on: bool) -> Self {
        self.0.resume_on_use = on;
        self
    }

    pub fn unlimited_memory(self) -> Self {
        self.mem_limit("unlimited")
    }

    pub fn cpus(mut self, cpus: f64) -> Self {
        (self.0.cpus, self.0.unlimited_cpus) = (Some(cpus), false);
        self
    }

    pub fn unlimited_cpus(mut self) -> Self {
        (self.0.cpus, self.0.unlimited_cpus) = (None, true);
        self
    }

    /// Processes and threads.
    pub fn pids_limit(mut self, count: u32) -> Self {
        (self.0.pids_limit, self.0.unlimited_pids) = (Some(count), false);
        self
    }

    pub fn unlimited_pids(mut self) -> Self {
        (self.0.pids_limit, self.0.unlimited_pids) = (None, true);
        self
    }

    /// `none`, `bridge`, `host`, a network's name, or `default` for the engine's.
    pub fn network_mode(mut self, mode: impl Into<String>) -> Self {
        self.0.network_mode = mode.into();
        self
    }

    /// Adds a host that the sandbox may reach through its proxy, such as `*.example.org`.
    pub fn allow_host(mut self, pattern: impl Into<String>) -> Self {
        self.0.allow_hosts.push(pattern.into());
        self
    }

    /// Gives commands this variable, which holds the secret's placeholder.
    pub fn secret(mut self, variable: impl Into<String>, secret: Secret) -> Self {
        self.0.secrets.insert(variable.into(), secret.into());
        self
    }

    pub fn no_new_privileges(mut self, on: bool) -> Self {
        self.0.no_new_privileges = Some(on);
        self
    }

    pub fn cap_drop_all(mut self, on: bool) -> Self {
        self.0.cap_drop_all = Some(on);
        self
    }

    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.labels.insert(key.into(), value.into());
        self
    }

    /// What runs a command that is given as a string, such as `["bash", "-c"]`.
    pub fn shell(mut self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.shell = argv.into_iter().map(Into::into).collect();
        self
    }

    /// An OCI runtime such as `runsc`, or a Kubernetes RuntimeClass.
    pub fn runtime(mut self, runtime: impl Into<String>) -> Self {
        self.0.runtime = runtime.into();
        self
    }

    /// Runs the image's ENTRYPOINT and CMD at each start, once the services are ready.
    pub fn run_entrypoint(mut self, on: bool) -> Self {
        self.0.run_entrypoint = on;
        self
    }

    /// Adds a container beside the sandbox, which reaches it by the host name `name`.
    pub fn service(mut self, name: impl Into<String>, service: Service) -> Self {
        self.0.services.insert(name.into(), service.0);
        self
    }
}

pub(crate) fn whole_seconds(duration: Duration) -> u32 {
    duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX)
}

impl From<v1::SandboxSpec> for SandboxSpec {
    fn from(message: v1::SandboxSpec) -> Self {
        Self(message)
    }
}

impl From<SandboxSpec> for v1::SandboxSpec {
    fn from(spec: SandboxSpec) -> Self {
        spec.0
    }
}

/// Leaves out the values of `env`, which may be secrets.
impl std::fmt::Debug for SandboxSpec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = self.0.clone();
        let of_services = shown.services.values_mut().flat_map(|service| service.env.values_mut());
        shown.env.values_mut().chain(of_services).for_each(String::clear);
        shown.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_set_is_sent() {
        let expected = v1::SandboxSpec { image: "a".to_owned(), ..Default::default() };
        assert_eq!(v1::SandboxSpec::from(SandboxSpec::new("a")), expected);
    }

    #[test]
    fn the_last_setting_of_a_limit_wins() {
        let spec =
            SandboxSpec::new("a").unlimited_cpus().cpus(1.0).pids_limit(9).unlimited_pids().0;
        assert_eq!((spec.cpus, spec.unlimited_cpus), (Some(1.0), false));
        assert_eq!((spec.pids_limit, spec.unlimited_pids), (None, true));
    }

    #[test]
    fn durations_round_up_and_saturate() {
        assert_eq!(whole_seconds(Duration::from_millis(1)), 1);
        assert_eq!(whole_seconds(Duration::MAX), u32::MAX);
    }

    #[test]
    fn debug_output_holds_no_secret() {
        let spec =
            SandboxSpec::new("a").env("KEY", "hunter2").secret("T", Secret::value("hunter2"));
        let service = Service::new("b").env("KEY", "hunter2");
        let shown = format!("{service:?} {:?}", spec.service("db", service.clone()));
        assert!(shown.contains("KEY") && !shown.contains("hunter2"));
    }
}
