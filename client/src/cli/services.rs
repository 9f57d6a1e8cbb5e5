//! The flags for entrypoints and services, and `logs`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use clap::Args;
use serde_json::json;

use super::{
    Context,
    error::{CliError, CliResult},
    output, resolve, values,
};
use crate::{SandboxSpec, Service};

const FIELDS: &str = "command, entrypoint, env, ready, ready-timeout, depends-on, one-shot, alias, \
    user, workdir, profile, memory, cpus, pids-limit, disk-limit, shm-size, cap-add, volume, \
    read-only, platform";

#[derive(Args)]
#[command(next_help_heading = "Entrypoint and services")]
pub struct ServiceFlags {
    /// Run the image's ENTRYPOINT and CMD in the background, at each start
    #[arg(long)]
    run_entrypoint: bool,
    /// Run this in place of the image's ENTRYPOINT and CMD
    #[arg(long, value_name = "TEXT")]
    entrypoint: Option<String>,
    /// Run the entrypoint with this in place of the image's CMD
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    cmd: Option<String>,
    /// Wait until this command succeeds
    #[arg(long, value_name = "TEXT")]
    ready: Option<String>,
    /// Fail if it is not ready by then [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    ready_timeout: Option<Duration>,
    /// A host name by which its services reach it
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    alias: Vec<String>,
    /// Run a container beside it, which it reaches by NAME
    #[arg(long, value_name = "NAME=IMAGE")]
    service: Vec<String>,
    /// Set a field of a service, such as db:ready=pg_isready or db:env=PGUSER=app
    #[arg(long, value_name = "NAME:FIELD=VALUE")]
    #[arg(long_help = format!("Set a field of a service, as in db:ready=pg_isready: {FIELDS}"))]
    service_opt: Vec<String>,
}

impl ServiceFlags {
    /// The errors never quote a value, which may be a secret.
    pub fn apply(self, mut spec: SandboxSpec) -> CliResult<SandboxSpec> {
        spec = spec.run_entrypoint(self.run_entrypoint);
        spec = self.entrypoint.into_iter().fold(spec, SandboxSpec::entrypoint);
        spec = self.cmd.into_iter().fold(spec, SandboxSpec::command);
        spec = self.ready.into_iter().fold(spec, SandboxSpec::ready);
        spec = self.ready_timeout.into_iter().fold(spec, SandboxSpec::ready_timeout);
        spec = self.alias.into_iter().fold(spec, SandboxSpec::alias);

        let invalid = |flag, problem: &str| CliError::Message(format!("--{flag}: {problem}"));
        let mut services = BTreeMap::new();
        for text in &self.service {
            let (name, image) =
                text.split_once('=').ok_or_else(|| invalid("service", "give NAME=IMAGE"))?;
            if services.insert(name, Service::new(image)).is_some() {
                return Err(invalid("service", &format!("{name} is given twice; keep one")));
            }
        }
        for text in &self.service_opt {
            let (key, value) =
                text.split_once('=').map_or((text.as_str(), None), |(k, v)| (k, Some(v)));
            let (name, field) = key
                .split_once(':')
                .ok_or_else(|| invalid("service-opt", "give NAME:FIELD=VALUE"))?;
            let unknown = || invalid("service-opt", &format!("add --service {name}=IMAGE"));
            let service = set(services.remove(name).ok_or_else(unknown)?, field, value);
            let service =
                service.map_err(|why| invalid("service-opt", &format!("{key}: {why}")))?;
            services.insert(name, service);
        }
        Ok(services.into_iter().fold(spec, |spec, (name, service)| spec.service(name, service)))
    }
}

fn set(mut service: Service, field: &str, value: Option<&str>) -> Result<Service, String> {
    let text = || value.ok_or("give =VALUE after it");
    let switch = || value.map_or(Ok(true), str::parse).map_err(|_| "give true or false");
    Ok(match field.replace('_', "-").as_str() {
        "command" | "cmd" => service.command(text()?),
        "entrypoint" => service.entrypoint(text()?),
        "env" => {
            service.0.env.extend(values::variables(&[], &[text()?.to_owned()])?);
            service
        }
        "ready" => service.ready(text()?),
        "ready-timeout" => service.ready_timeout(values::duration(text()?)?),
        "depends-on" => text()?.split(',').fold(service, Service::depends_on),
        "one-shot" => service.one_shot(switch()?),
        "alias" => text()?.split(',').fold(service, Service::alias),
        "user" => service.user(text()?),
        "workdir" => service.working_dir(text()?),
        "profile" => service.profile(text()?),
        "memory" => service.mem_limit(text()?),
        "cpus" => service.cpus(text()?.parse().map_err(|_| "give a number")?),
        "pids-limit" => service.pids_limit(text()?.parse().map_err(|_| "give a whole number")?),
        "disk-limit" => service.disk_limit(text()?),
        "shm-size" => service.shm_size(text()?),
        "cap-add" => text()?.split(',').fold(service, Service::cap_add),
        "volume" => {
            service.0.volumes.push(values::volume(text()?)?);
            service
        }
        "read-only" => service.read_only_root(switch()?),
        "platform" => service.platform(text()?),
        _ => return Err(format!("there is no such field; choose from {FIELDS}")),
    })
}

pub async fn logs(context: &Context, target: &str) -> CliResult {
    let logs = resolve::sandbox(&context.client, target).await?.logs().await?;
    let exit_code = logs.exit.map(|exit| exit.code);
    if context.json {
        let text = String::from_utf8_lossy(&logs.output);
        return output::json(&json!({ "output": text, "exit_code": exit_code }));
    }
    let mut stdout = io::stdout();
    stdout.write_all(&logs.output).and_then(|()| stdout.flush())?;
    if let Some(code) = exit_code {
        output::message(&format!("the entrypoint has exited with code {code}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: ServiceFlags,
    }

    fn spec_of(line: &str) -> CliResult<SandboxSpec> {
        Line::parse_from(line.split_whitespace()).flags.apply(SandboxSpec::new("image"))
    }

    #[test]
    fn each_flag_reaches_its_field() {
        let options = "command=c entrypoint=e env=A=b=c ready=r ready-timeout=2m depends-on=x,y \
            one-shot alias=h user=7 workdir=/w profile=dev memory=1G cpus=0.5 pids_limit=99 \
            disk-limit=2g shm-size=3m cap-add=NET_RAW volume=v:/v:ro read-only=true platform=p";
        let options = options.split(' ').map(|option| format!("--service-opt db:{option}"));
        let line = format!(
            "create --run-entrypoint --entrypoint e --cmd -c --ready r --ready-timeout 5 --alias a \
             --service db=postgres:17 {}",
            Vec::from_iter(options).join(" ")
        );
        let service = Service::new("postgres:17")
            .command("c")
            .entrypoint("e")
            .env("A", "b=c")
            .ready("r")
            .ready_timeout(Duration::from_secs(120))
            .depends_on("x")
            .depends_on("y")
            .one_shot(true)
            .alias("h")
            .user("7")
            .working_dir("/w")
            .profile("dev")
            .mem_limit("1G")
            .cpus(0.5)
            .pids_limit(99)
            .disk_limit("2g")
            .shm_size("3m")
            .cap_add("NET_RAW")
            .volume("v", "/v")
            .read_only_root(true)
            .platform("p");
        let expected = SandboxSpec::new("image")
            .run_entrypoint(true)
            .entrypoint("e")
            .command("-c")
            .ready("r")
            .ready_timeout(Duration::from_secs(5))
            .alias("a")
            .service("db", service);
        assert_eq!(spec_of(&line).unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_refused_without_its_value() {
        for flags in [
            "--service db",
            "--service db=a --service db=b",
            "--service-opt db:env=A=hunter2",
            "--service db=a --service-opt PASSWORD=hunter2",
            "--service db=a --service-opt db:PASSWORD=hunter2",
            "--service db=a --service-opt db:ready",
        ] {
            let error = spec_of(&format!("create {flags}")).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{flags}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_a_value_in_env_arrives_whole(value in "[ -~é]{0,8}") {
            let service = set(Service::new("image"), "env", Some(&format!("A={value}"))).unwrap();
            prop_assert_eq!(&service.0.env["A"], &value);
        }

        #[test]
        fn prop_each_listed_field_takes_or_refuses_any_value(
            field in select(Vec::from_iter(FIELDS.split(", "))),
            value in proptest::option::of("[-0-9.:=,/ smgé]{0,8}|true"),
        ) {
            if let Err(problem) = set(Service::new("image"), field, value.as_deref()) {
                prop_assert!(!problem.contains("no such field"));
            }
        }
    }
}
