//! Learns an image's ENTRYPOINT, CMD and STOPSIGNAL from a node, since the API does not show them.
//! This needs no registry and no credentials, and runs none of the image's code:
//!
//! 1. A pod starts the image with a variable too long for `execve`. The error names the program.
//! 2. A second pod starts the image with the guest mounted over that program. The guest reports
//!    the arguments that it got, and the signal with which the node then stops it.

use std::{
    collections::HashMap,
    path::Path,
    pin::pin,
    sync::{Arc, Mutex},
};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use sandgate_proto::{
    Failure,
    guest::image_probe::{HEADER, VARIABLE},
    v1::{ErrorReason, SandboxSpec},
};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::timeout};

use super::{
    Kubernetes,
    api_server::call,
    containers::{self, GUEST_CONTAINER, hardened},
    limits::MAX_PROBED_IMAGES,
    network::{self, NETWORK_LABEL},
    pod_state::{digest, statuses},
    storage::guest_mount,
};
use crate::{
    runtime::{Container, Entrypoint, GUEST_DIR, GUEST_PATH},
    spec::{CREATED_BY_LABEL, NO_NETWORK, Spec},
};

const SIGTERM: i32 = 15;
/// Where the kubelet cuts a termination message.
const MAX_REPORT_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
struct ImageSettings {
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    stop_signal: i32,
}

/// By the image's digest, so an entry is never out of date.
#[derive(Default)]
pub struct ProbedImages(Mutex<HashMap<String, Arc<OnceCell<ImageSettings>>>>);

impl ProbedImages {
    fn entry(&self, digest: &str) -> Arc<OnceCell<ImageSettings>> {
        let mut images = self.0.lock().expect("nothing panics under this lock");
        if images.len() >= MAX_PROBED_IMAGES && !images.contains_key(digest) {
            images.clear();
        }
        images.entry(digest.to_owned()).or_default().clone()
    }
}

impl Kubernetes {
    pub(super) async fn find_entrypoint(&self, of: &Container) -> Result<Entrypoint, Failure> {
        let SandboxSpec { image, entrypoint, command, shell, .. } =
            of.record.requested_spec.clone();
        let fields = SandboxSpec { image, entrypoint, command, shell, ..Default::default() };
        let startup = Spec::parse(fields)?.startup;
        if startup.entrypoint.as_ref().is_some_and(|own| !own.is_empty()) {
            return Ok(Entrypoint { argv: startup.resolve(&[], &[])?, stop_signal: SIGTERM });
        }
        if of.image_id.is_empty() {
            return Err(unknown("its node reports no digest"));
        }
        let read = || async {
            let pod = call("read the pod", self.objects.pods.api.get(&of.container_id)).await?;
            Probe { runtime: self, pod, of }.read().await
        };
        let entry = self.probed_images.entry(&of.image_id);
        let ImageSettings { entrypoint, cmd, stop_signal } = entry.get_or_try_init(read).await?;
        Ok(Entrypoint { argv: startup.resolve(entrypoint, cmd)?, stop_signal: *stop_signal })
    }
}

struct Probe<'a> {
    runtime: &'a Kubernetes,
    /// The pod that has the container `of`.
    pod: Pod,
    of: &'a Container,
}

impl Probe<'_> {
    async fn read(&self) -> Result<ImageSettings, Failure> {
        let [error] = self.run([json!({"env": oversized_env()})], false).await?;
        if error.contains("no command specified") {
            return Ok(ImageSettings { entrypoint: vec![], cmd: vec![], stop_signal: SIGTERM });
        }
        let mut program = program_in(&error).ok_or_else(|| unexpected(&error))?.to_owned();
        if !program.starts_with('/') {
            let [report] =
                self.run([reporter(json!({"command": [GUEST_PATH]}), None)], true).await?;
            let working_dir = Report::parse(&report)?.working_dir;
            program = Path::new(&working_dir).join(program).to_string_lossy().into_owned();
        }
        // `args` replace the CMD. With no ENTRYPOINT they are the program, so they name the guest.
        let with_args = reporter(json!({"args": [GUEST_PATH]}), Some(&program));
        let [whole, head] =
            self.run([reporter(json!({}), Some(&program)), with_args], true).await?;
        let (Report { argv, stop_signal, .. }, head) =
            (Report::parse(&whole)?, Report::parse(&head)?);
        let entrypoint = head.argv.split_last().map(|(_, rest)| rest.to_vec()).unwrap_or_default();
        let cmd = argv.strip_prefix(&entrypoint[..]).ok_or_else(|| unexpected(&whole))?.to_vec();
        Ok(ImageSettings { entrypoint, cmd, stop_signal })
    }

    /// Runs a pod with one container of the image for each of `fields`. Returns their last words.
    async fn run<const N: usize>(
        &self,
        fields: [Value; N],
        needs_guest: bool,
    ) -> Result<[String; N], Failure> {
        let Kubernetes { objects, policies, settings, .. } = self.runtime;
        let pods = &objects.pods.api;
        let manifest = self.manifest(&fields, needs_guest);
        network::deny_all(policies, manifest.labels()).await?;
        let action = "create a pod that reads the image's entrypoint";
        let name = call(action, pods.create(&PostParams::default(), &manifest)).await?.name_any();
        let ended = async {
            let mut changes = pin!(watch_object(pods.clone(), &name).default_backoff());
            loop {
                match changes.next().await {
                    Some(Ok(Some(pod))) => match self.last_words(&pod)?.try_into() {
                        Ok(words) => return Ok(words),
                        Err(_) => continue,
                    },
                    Some(Err(_)) => {}
                    _ => return Err(unknown("the pod that reads it was deleted")),
                }
            }
        };
        let words = timeout(settings.schedule_timeout.min(settings.start_timeout), ended).await;
        // Failing that, it goes with the sandbox's pod.
        let at_once = DeleteParams::default().grace_period(0);
        drop(call("delete the pod", pods.delete(&name, &at_once)).await);
        words.unwrap_or_else(|_| Err(unknown("the pod that reads it did not end in time")))
    }

    /// Of the containers that have ended or cannot start, in their order.
    fn last_words(&self, pod: &Pod) -> Result<Vec<String>, Failure> {
        let Some(status) = &pod.status else { return Ok(Vec::new()) };
        let mut words = Vec::new();
        for container in status.container_statuses.iter().flatten() {
            let image = digest(&container.image_id);
            if !image.is_empty() && image != self.of.image_id {
                return Err(unknown(
                    "its tag names different images on two nodes, or has just moved",
                ));
            }
            words.extend(last_words_of(container));
        }
        if words.is_empty() && status.phase.as_deref() == Some("Failed") {
            let cause = statuses(status).find_map(last_words_of).or(status.message.clone());
            return Err(unexpected(&cause.unwrap_or_default()));
        }
        Ok(words)
    }

    /// It may run wherever the sandbox may, and prefers the sandbox's node, which has the image.
    fn manifest(&self, fields: &[Value], needs_guest: bool) -> Pod {
        let (template, of) = (&self.runtime.settings.template, json!(self.pod.spec));
        let named = |list: &str, name: &str| {
            let found = of[list].as_array().into_iter().flatten().find(|each| each["name"] == name);
            found.cloned().unwrap_or_default()
        };
        let original = named("containers", &containers::name(&self.of.record));
        let mut security = hardened(None);
        for key in ["runAsUser", "runAsGroup", "runAsNonRoot"] {
            security[key] = original["securityContext"][key].clone();
        }
        let container = |(index, fields): (usize, &Value)| {
            let mut container = fields.clone();
            container["name"] = json!(format!("image-{index}"));
            container["image"] = original["image"].clone();
            container["imagePullPolicy"] = json!("IfNotPresent");
            container["resources"] = original["resources"].clone();
            container["securityContext"] = security.clone();
            container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
            container
        };
        let mut installer = named("initContainers", GUEST_CONTAINER);
        installer["command"] = json!([installer["command"][0], "pod-install", GUEST_DIR, "ignore"]);
        installer["volumeMounts"] = json!([{"name": "guest", "mountPath": GUEST_DIR}]);

        let node = json!({"key": "metadata.name", "operator": "In", "values": [of["nodeName"]]});
        let mut affinity = of["affinity"].clone();
        affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "preference": {"matchFields": [node]}}]);
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "activeDeadlineSeconds": self.runtime.settings.start_timeout.as_secs(),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "affinity": affinity,
            "initContainers": needs_guest.then_some([installer]),
            "containers": Vec::from_iter(fields.iter().enumerate().map(container)),
            "volumes": needs_guest.then(|| json!([{"name": "guest", "emptyDir": {}}])),
        });
        for key in [
            "runtimeClassName",
            "priorityClassName",
            "nodeSelector",
            "tolerations",
            "imagePullSecrets",
        ] {
            spec[key] = of[key].clone();
        }
        let mut labels = template.labels.clone();
        labels.insert(CREATED_BY_LABEL.into(), "sandgate".into());
        labels.insert(NETWORK_LABEL.into(), NO_NETWORK.into());
        let metadata = json!({
            "generateName": "image-probe-",
            "labels": labels,
            "annotations": template.annotations,
            "ownerReferences": self.pod.owner_ref(&()).as_slice(),
        });
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).expect("this is a pod")
    }
}

/// Linux refuses a variable of 32 pages, which is at most 2 MiB. The kubelet expands `$(NAME)`.
fn oversized_env() -> Value {
    let values = [
        ("A", "x".repeat(128)),
        ("B", "$(A)".repeat(128)),
        ("SANDGATE_TOO_LONG", "$(B)".repeat(128)),
    ];
    json!(values.map(|(name, value)| json!({"name": name, "value": value})))
}

/// A container in which the guest reports, also if it is started as the program at `instead_of`.
fn reporter(mut fields: Value, instead_of: Option<&str>) -> Value {
    let over_program = instead_of.map(|path| {
        json!({"name": "guest", "subPath": "sandgate-guest", "mountPath": path, "readOnly": true})
    });
    fields["volumeMounts"] = [guest_mount()].into_iter().chain(over_program).collect();
    fields["env"] = json!([{"name": VARIABLE, "value": "1"}]);
    fields["lifecycle"] = json!({"postStart": {"exec": {"command": [GUEST_PATH]}}});
    fields
}

fn last_words_of(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    if let Some(ended) = &state.terminated {
        return Some(ended.message.clone().unwrap_or_default());
    }
    let waiting = state.waiting.as_ref()?;
    let is_stuck =
        |reason: &str| reason.starts_with("CreateContainer") || reason.starts_with("ErrImage");
    waiting.message.clone().filter(|_| waiting.reason.as_deref().is_some_and(is_stuck))
}

/// runc says `exec PATH: argument list too long`, and crun puts the path in backticks.
fn program_in(error: &str) -> Option<&str> {
    let before = &error[..error.to_ascii_lowercase().rfind(": argument list too long")?];
    let path = match before.strip_suffix('`') {
        Some(quoted) => quoted.rsplit_once('`')?.1,
        None => before.rsplit('\n').next()?.strip_prefix("exec ")?,
    };
    path.contains('/').then_some(path)
}

#[derive(Debug, PartialEq)]
struct Report {
    working_dir: String,
    argv: Vec<String>,
    stop_signal: i32,
}

impl Report {
    fn parse(text: &str) -> Result<Self, Failure> {
        if text.len() >= MAX_REPORT_BYTES {
            return Err(unknown("its ENTRYPOINT and CMD have about 4 KiB or more"));
        }
        match &Vec::from_iter(text.split('\0'))[..] {
            [HEADER, working_dir, argv @ .., signal] => Ok(Self {
                working_dir: (*working_dir).to_owned(),
                argv: argv.iter().map(|word| (*word).to_owned()).collect(),
                stop_signal: signal.parse().unwrap_or(SIGTERM),
            }),
            _ => Err(unexpected(text)),
        }
    }
}

fn unexpected(words: &str) -> Failure {
    let words: String = words.trim().chars().take(400).collect();
    unknown(&format!("the node said {words:?}"))
}

fn unknown(cause: &str) -> Failure {
    let message = format!(
        "entrypoint: could not read the image's own, since {cause}. State `entrypoint` and \
         `command`, as `docker image inspect` shows them"
    );
    Failure::new(ErrorReason::StartFailed, message).with("field", "entrypoint")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_program_is_read_from_either_runtimes_error() {
        for (error, expected) in [
            ("exec /usr/bin/my exec init: argument list too long\n", Some("/usr/bin/my exec init")),
            ("a warning\nexec ./run: argument list too long", Some("./run")),
            (r#"{"msg":"exec container process `/a b`: Argument list too long"}"#, Some("/a b")),
            ("exec user process caused: argument list too long", None),
            (r#"exec: "absent": executable file not found in $PATH"#, None),
        ] {
            assert_eq!(program_in(error), expected, "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_report_comes_back_whole_or_is_refused(
            argv in prop::collection::vec("[aé \n$]{0,1500}", 1..5),
            stop_signal in 1..65,
        ) {
            let written = format!("{HEADER}\0/dir\0{}\0{stop_signal}", argv.join("\0"));
            let tail = &written.as_bytes()[written.len().saturating_sub(MAX_REPORT_BYTES)..];
            let whole = Report { working_dir: "/dir".into(), argv, stop_signal };
            let expected = (written.len() < MAX_REPORT_BYTES).then_some(whole);
            prop_assert_eq!(Report::parse(&String::from_utf8_lossy(tail)).ok(), expected);
        }
    }
}
