//! A flag for each field of the spec, by docker's name where docker has one.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use super::{
    error::{CliError, CliResult},
    secrets::SecretFlags,
    services::ServiceFlags,
    values::{self, Limit},
};
use crate::{SandboxSpec, v1};

#[derive(Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SpecFlags {
    /// Unique among your sandboxes; a named one stays until it is removed
    #[arg(long)]
    name: Option<String>,
    /// hardened, or dev for apt, sudo and other users; other flags win [default: hardened]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Attach a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = values::label)]
    label: Vec<(String, String)>,
    /// Set a variable; NAME alone passes yours on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Read variables from a file, one a line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// The working directory, created if missing [default: /workspace]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Work in the image's own working directory
    #[arg(long, conflicts_with = "workdir")]
    keep_image_workdir: bool,
    /// USER, UID, USER:GROUP or UID:GID [default: the image's]
    #[arg(short, long)]
    user: Option<String>,
    /// Mount a host path or a named volume, writable unless :ro
    #[arg(short, long, value_name = "SOURCE:TARGET[:ro]", value_parser = values::volume)]
    volume: Vec<v1::Volume>,
    /// What runs a command that the API gets as a string [default: "sh -c"]
    #[arg(long, value_name = "WORDS")]
    shell: Option<String>,
    /// Such as linux/arm64
    #[arg(long)]
    platform: Option<String>,

    /// Such as 512m, or unlimited [default: 2g]
    #[arg(short, long, value_name = "SIZE", help_heading = "Limits")]
    memory: Option<String>,
    /// A number, or unlimited [default: 2]
    #[arg(long, value_name = "N", value_parser = values::limit::<f64>, help_heading = "Limits")]
    cpus: Option<Limit<f64>>,
    /// Processes and threads, or unlimited [default: 512]
    #[arg(long, value_name = "N", value_parser = values::limit::<u32>, help_heading = "Limits")]
    #[arg(allow_negative_numbers = true)]
    pids_limit: Option<Limit<u32>>,
    /// How much it may write
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    disk_limit: Option<String>,
    /// The size of /dev/shm [default: the memory limit, up to 2g]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    shm_size: Option<String>,
    /// Stop it this long after each start [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Limits")]
    max_lifetime: Option<Duration>,
    /// Stop it after this long without use
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Limits")]
    idle_timeout: Option<Duration>,
    /// After an idle stop, start it again at the next command, file call or connection
    #[arg(long, help_heading = "Limits")]
    resume_on_use: bool,

    /// none, bridge, host, default or a network's name [default: none]
    #[arg(long, alias = "net", value_name = "MODE", help_heading = "Isolation")]
    network: Option<String>,
    /// Let it reach a host through its proxy, such as '*.example.org'
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = "Isolation")]
    allow_host: Vec<String>,
    #[command(flatten)]
    secrets: SecretFlags,
    /// Add back a Linux capability, such as CHOWN
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Isolation")]
    cap_add: Vec<String>,
    /// Keep the engine's default capabilities
    #[arg(long, help_heading = "Isolation")]
    keep_default_caps: bool,
    /// Let setuid programs gain privileges
    #[arg(long, help_heading = "Isolation")]
    allow_new_privileges: bool,
    /// Keep setuid programs from gaining privileges, even under the profile dev
    #[arg(long, conflicts_with = "allow_new_privileges", help_heading = "Isolation")]
    no_new_privileges: bool,
    /// Only the working directory, /tmp and volumes can be written
    #[arg(long, help_heading = "Isolation")]
    read_only: bool,
    /// An OCI runtime, such as runsc, or a RuntimeClass
    #[arg(long, help_heading = "Isolation")]
    runtime: Option<String>,

    #[command(flatten)]
    services: ServiceFlags,
}

impl SpecFlags {
    pub fn into_spec(self, image: String) -> CliResult<SandboxSpec> {
        let env = values::variables(&self.env_file, &self.env).map_err(CliError::Message)?;
        let shell = self.shell.unwrap_or_default();
        let secrets = self.secrets.read()?.into_iter();
        // Without either flag the field is not sent, so that the profile chooses.
        let states_privileges = self.no_new_privileges || self.allow_new_privileges;
        let mut spec = SandboxSpec::from(v1::SandboxSpec {
            image,
            name: self.name.unwrap_or_default(),
            working_dir: self.workdir.unwrap_or_default(),
            keep_image_working_dir: self.keep_image_workdir,
            mem_limit: self.memory.unwrap_or_default(),
            network_mode: self.network.unwrap_or_default(),
            no_new_privileges: states_privileges.then_some(self.no_new_privileges),
            cap_drop_all: self.keep_default_caps.then_some(false),
            cap_add: self.cap_add,
            volumes: self.volume,
            labels: self.label.into_iter().collect(),
            env: env.into_iter().collect(),
            user: self.user.unwrap_or_default(),
            shell: shell.split_whitespace().map(str::to_owned).collect(),
            platform: self.platform.unwrap_or_default(),
            shm_size: self.shm_size.unwrap_or_default(),
            read_only_root: self.read_only,
            runtime: self.runtime.unwrap_or_default(),
            disk_limit: self.disk_limit.unwrap_or_default(),
            allow_hosts: self.allow_host,
            secrets: secrets.map(|(variable, secret)| (variable, secret.into())).collect(),
            profile: self.profile.unwrap_or_default(),
            resume_on_use: self.resume_on_use,
            ..Default::default()
        });
        spec = match self.cpus {
            Some(Limit::Of(cpus)) => spec.cpus(cpus),
            Some(Limit::Unlimited) => spec.unlimited_cpus(),
            None => spec,
        };
        spec = match self.pids_limit {
            Some(Limit::Of(count)) => spec.pids_limit(count),
            Some(Limit::Unlimited) => spec.unlimited_pids(),
            None => spec,
        };
        spec = self.max_lifetime.into_iter().fold(spec, SandboxSpec::max_lifetime);
        self.services.apply(self.idle_timeout.into_iter().fold(spec, SandboxSpec::idle_timeout))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: SpecFlags,
    }

    fn spec_of(line: &str) -> SandboxSpec {
        Line::parse_from(line.split_whitespace()).flags.into_spec("image".to_owned()).unwrap()
    }

    #[test]
    fn no_flag_sets_no_field() {
        assert_eq!(spec_of("create"), SandboxSpec::new("image"));
    }

    #[test]
    fn a_profile_sets_no_other_field() {
        let dev = SandboxSpec::new("image").profile("dev");
        assert_eq!(spec_of("create --profile dev"), dev);
        assert_eq!(
            spec_of("create --profile dev --no-new-privileges"),
            dev.no_new_privileges(true)
        );
    }

    #[test]
    fn each_flag_reaches_its_field() {
        let line = "create --name n -l k=v -e A=b -w /w -u 7 -v c:/c:ro --shell bash --platform p \
            -m 1G --cpus 0.5 --pids-limit 9 --disk-limit 2g --shm-size 3m --max-lifetime 2m \
            --idle-timeout 5 --network bridge --allow-host a,b --cap-add CHOWN --runtime runsc \
            --keep-default-caps --allow-new-privileges --read-only --resume-on-use \
            --secret T,name=forge";
        let expected = SandboxSpec::new("image")
            .name("n")
            .label("k", "v")
            .env("A", "b")
            .working_dir("/w")
            .user("7")
            .volume("c", "/c")
            .shell(["bash"])
            .platform("p")
            .mem_limit("1G")
            .cpus(0.5)
            .pids_limit(9)
            .disk_limit("2g")
            .shm_size("3m")
            .max_lifetime(Duration::from_secs(120))
            .idle_timeout(Duration::from_secs(5))
            .network_mode("bridge")
            .allow_host("a")
            .allow_host("b")
            .secret("T", crate::Secret::named("forge"))
            .cap_add("CHOWN")
            .runtime("runsc")
            .cap_drop_all(false)
            .no_new_privileges(false)
            .read_only_root(true)
            .resume_on_use(true);
        assert_eq!(spec_of(line), expected);
        assert_eq!(
            spec_of("create --cpus unlimited --pids-limit -1 --keep-image-workdir"),
            SandboxSpec::new("image").unlimited_cpus().unlimited_pids().keep_image_working_dir()
        );
    }
}
