/// The setters that `SandboxSpec` and `Service` share. Their messages have these fields alike.
macro_rules! container_setters {
    () => {
        /// A size such as `"512m"`, or a number of bytes.
        pub fn mem_limit(mut self, size: impl ToString) -> Self {
            self.0.mem_limit = size.to_string();
            self
        }

        /// How much the sandbox may write, as a size such as `"2g"`.
        pub fn disk_limit(mut self, size: impl ToString) -> Self {
            self.0.disk_limit = size.to_string();
            self
        }

        /// The size of `/dev/shm`.
        pub fn shm_size(mut self, size: impl ToString) -> Self {
            self.0.shm_size = size.to_string();
            self
        }

        /// Adds back a Linux capability, such as `CHOWN`.
        pub fn cap_add(mut self, capability: impl Into<String>) -> Self {
            self.0.cap_add.push(capability.into());
            self
        }

        /// Mounts a host path or a named volume, read-only.
        pub fn volume(self, source: impl Into<String>, target: impl Into<String>) -> Self {
            self.mount(v1::Volume { source: source.into(), target: target.into(), writable: false })
        }

        pub fn writable_volume(self, source: impl Into<String>, target: impl Into<String>) -> Self {
            self.mount(v1::Volume { source: source.into(), target: target.into(), writable: true })
        }

        fn mount(mut self, volume: v1::Volume) -> Self {
            self.0.volumes.push(volume);
            self
        }

        pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.0.env.insert(name.into(), value.into());
            self
        }

        /// `user`, `uid`, `user:group` or `uid:gid`.
        pub fn user(mut self, user: impl Into<String>) -> Self {
            self.0.user = user.into();
            self
        }

        /// Such as `linux/arm64`.
        pub fn platform(mut self, platform: impl Into<String>) -> Self {
            self.0.platform = platform.into();
            self
        }

        pub fn read_only_root(mut self, on: bool) -> Self {
            self.0.read_only_root = on;
            self
        }

        /// Runs this in place of the image's ENTRYPOINT and CMD.
        pub fn entrypoint(mut self, line: impl Into<$crate::CommandLine>) -> Self {
            self.0.entrypoint = Some(line.into().0);
            self
        }

        /// Runs the entrypoint with this in place of the image's CMD.
        pub fn command(mut self, line: impl Into<$crate::CommandLine>) -> Self {
            self.0.command = Some(line.into().0);
            self
        }

        /// A create or a start returns once this has succeeded.
        pub fn ready(mut self, check: impl Into<$crate::CommandLine>) -> Self {
            self.0.ready = Some(check.into().0);
            self
        }

        /// Rounded up to whole seconds.
        pub fn ready_timeout(mut self, timeout: Duration) -> Self {
            self.0.ready_timeout_seconds = Some($crate::spec::whole_seconds(timeout));
            self
        }

        /// Adds a host name by which the sandbox's other containers reach this one.
        pub fn alias(mut self, host: impl Into<String>) -> Self {
            self.0.aliases.push(host.into());
            self
        }
    };
}

pub(crate) use container_setters;
