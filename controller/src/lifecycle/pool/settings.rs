//! One `[[sandboxes.pools]]` entry of the controller's config.

use std::collections::BTreeMap;

use sandgate_proto::v1;
use serde::{Deserialize, Deserializer, de::Error};

use crate::spec::{SNAPSHOT_SCHEME, Spec};

const MAX_SIZE: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct PoolSettings {
    /// For logs and metrics. Default: the pool's index.
    pub name: Option<String>,
    #[serde(deserialize_with = "size")]
    pub size: usize,
    #[serde(deserialize_with = "spec")]
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(remote = "v1::Volume", deny_unknown_fields, expecting = "a table")]
struct Volume {
    source: String,
    target: String,
    #[serde(default)]
    writable: bool,
}

/// The fields of the proto's spec, without `name`.
#[derive(Deserialize)]
#[serde(
    remote = "v1::SandboxSpec",
    default = "v1::SandboxSpec::default",
    deny_unknown_fields,
    expecting = "a table"
)]
struct Fields {
    image: String,
    #[serde(skip)]
    name: String,
    working_dir: String,
    keep_image_working_dir: bool,
    max_lifetime_seconds: Option<u32>,
    mem_limit: String,
    cpus: Option<f64>,
    unlimited_cpus: bool,
    pids_limit: Option<u32>,
    unlimited_pids: bool,
    network_mode: String,
    no_new_privileges: Option<bool>,
    cap_drop_all: Option<bool>,
    cap_add: Vec<String>,
    #[serde(deserialize_with = "volumes")]
    volumes: Vec<v1::Volume>,
    labels: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    user: String,
    shell: Vec<String>,
    platform: String,
    shm_size: String,
    read_only_root: bool,
    runtime: String,
    idle_timeout_seconds: Option<u32>,
    disk_limit: String,
    allow_hosts: Vec<String>,
    profile: String,
    resume_on_use: bool,
    /// A pool serves all owners, so it has no secrets.
    #[serde(skip)]
    secrets: BTreeMap<String, v1::Secret>,
    // What runs at a start would run long before the sandbox has an owner.
    #[serde(skip)]
    run_entrypoint: bool,
    #[serde(skip)]
    entrypoint: Option<v1::CommandLine>,
    #[serde(skip)]
    command: Option<v1::CommandLine>,
    #[serde(skip)]
    ready: Option<v1::CommandLine>,
    #[serde(skip)]
    ready_timeout_seconds: Option<u32>,
    #[serde(skip)]
    services: BTreeMap<String, v1::Service>,
    aliases: Vec<String>,
}

fn volumes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<v1::Volume>, D::Error> {
    #[derive(Deserialize)]
    struct Entry(#[serde(with = "Volume")] v1::Volume);
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|Entry(volume)| volume).collect())
}

fn spec<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Spec, D::Error> {
    let spec = Spec::parse(Fields::deserialize(deserializer)?).map_err(Error::custom)?;
    if spec.image.starts_with(SNAPSHOT_SCHEME) {
        return Err(Error::custom(
            "image: a pool serves all owners, so it cannot use one owner's snapshot: name an image",
        ));
    }
    Ok(spec)
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        size @ ..=MAX_SIZE => Ok(size),
        _ => Err(Error::custom(format!("a pool may hold at most {MAX_SIZE} sandboxes"))),
    }
}
