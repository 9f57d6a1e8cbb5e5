use sandgate_proto::v1;

/// A credential that the workload can use and cannot read. Its variable holds a placeholder, which
/// the controller replaces in the secret's headers, on HTTPS requests to the secret's hosts.
/// `Debug` leaves out the value.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Secret(v1::Secret);

impl Secret {
    /// Needs a [`host`](Self::host), unless it rotates a secret in an [`Update`].
    pub fn value(value: impl Into<String>) -> Self {
        Self(v1::Secret { value: value.into(), ..Default::default() })
    }

    /// One of the operator's secrets. By default it has the hosts and headers of the policy.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::Secret { name: name.into(), ..Default::default() })
    }

    /// Adds a host that gets the secret, such as `api.example.org`. The sandbox may reach it.
    pub fn host(mut self, pattern: impl Into<String>) -> Self {
        self.0.hosts.push(pattern.into());
        self
    }

    /// Adds a header that may carry the secret, in place of the default `Authorization`.
    pub fn header(mut self, name: impl Into<String>) -> Self {
        self.0.headers.push(name.into());
        self
    }
}

impl From<Secret> for v1::Secret {
    fn from(secret: Secret) -> Self {
        secret.0
    }
}

/// A change for [`Sandbox::update`](crate::Sandbox::update). What it does not name stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Update(pub(crate) v1::UpdateSandboxRequest);

impl Update {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a secret. A value with no host keeps the hosts of the one that it replaces.
    pub fn secret(mut self, variable: impl Into<String>, secret: Secret) -> Self {
        self.0.secrets.insert(variable.into(), secret.0);
        self
    }

    pub fn remove_secret(mut self, variable: impl Into<String>) -> Self {
        self.0.remove_secrets.push(variable.into());
        self
    }

    /// Replaces all of `allow_hosts`. The secrets' hosts stay allowed.
    pub fn allow_hosts(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let hosts = patterns.into_iter().map(Into::into).collect();
        self.0.allow_hosts = Some(v1::HostList { hosts });
        self
    }
}
