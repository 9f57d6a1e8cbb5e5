use std::time::Duration;

use sandgate_proto::v1;

use crate::{Failure, Result, Sandbox, container_setters::container_setters, transport::call};

/// An entrypoint, a command or a check: shell text from a string, or an argv from a list.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandLine(pub(crate) v1::CommandLine);

impl From<&str> for CommandLine {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for CommandLine {
    fn from(text: String) -> Self {
        Self(v1::CommandLine { text, argv: Vec::new() })
    }
}

impl<T: Into<String>> From<Vec<T>> for CommandLine {
    fn from(argv: Vec<T>) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self(v1::CommandLine { text: String::new(), argv })
    }
}

impl<T: Into<String>, const N: usize> From<[T; N]> for CommandLine {
    fn from(argv: [T; N]) -> Self {
        Vec::from(argv).into()
    }
}

/// A container beside a sandbox, which reaches it by its name. It runs its image's entrypoint.
/// A method with no comment is as in [`SandboxSpec`](crate::SandboxSpec).
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Service(pub(crate) v1::Service);

impl Service {
    pub fn new(image: impl Into<String>) -> Self {
        Self(v1::Service { image: image.into(), ..Default::default() })
    }

    container_setters!();

    /// Adds a service that must be ready before this one starts.
    pub fn depends_on(mut self, service: impl Into<String>) -> Self {
        self.0.depends_on.push(service.into());
        self
    }

    /// It is ready once its entrypoint has exited with 0, as a migration does.
    pub fn one_shot(mut self, on: bool) -> Self {
        self.0.one_shot = on;
        self
    }

    /// Default: the image's.
    pub fn working_dir(mut self, path: impl Into<String>) -> Self {
        self.0.working_dir = path.into();
        self
    }

    /// Default: the capabilities of `dev` if the policy allows that profile, else `hardened`.
    pub fn profile(mut self, profile: impl Into<String>) -> Self {
        self.0.profile = profile.into();
        self
    }

    pub fn cpus(mut self, cpus: f64) -> Self {
        self.0.cpus = Some(cpus);
        self
    }

    pub fn pids_limit(mut self, count: u32) -> Self {
        self.0.pids_limit = Some(count);
        self
    }
}

/// Leaves out the values of `env`, which may be secrets.
impl std::fmt::Debug for Service {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = self.0.clone();
        shown.env.values_mut().for_each(String::clear);
        shown.fmt(formatter)
    }
}

impl Sandbox {
    /// One of the sandbox's services, which can be worked in like a sandbox.
    pub async fn service(&self, name: &str) -> Result<Self> {
        // A handle that was made from an id alone has no state.
        let state = match self.state().spec {
            Some(_) => self.clone(),
            None => self.client().get(self.id()).await?,
        };
        let services = &state.state().services;
        let Some(id) = services.get(name) else {
            let names = Vec::from_iter(services.keys().map(String::as_str)).join(", ");
            let known = if names.is_empty() { "none" } else { &names };
            let problem = format!("the sandbox has no service {name:?}; it has {known}");
            return Err(Failure::invalid("name", problem).into());
        };
        self.client().get(id).await
    }

    /// The last 1 MiB of the entrypoint's output, and its exit if it has ended. To follow it,
    /// attach to the process `entrypoint`.
    pub async fn logs(&self) -> Result<v1::ReadLogsResponse> {
        let request = v1::ReadLogsRequest { sandbox_id: self.id().into() };
        call!(self.transport(), processes.read_logs, request)
    }
}
