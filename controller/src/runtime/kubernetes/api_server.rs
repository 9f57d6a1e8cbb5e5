//! The connection to the API server, and what its errors mean to a caller.

use std::{error::Error, fmt::Debug, time::Duration};

use kube::{Api, Client, Config, ResourceExt, api::PostParams};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde::{Serialize, de::DeserializeOwned};

use super::{limits::REQUEST_TIMEOUT, transport};
use crate::runtime::ID_LABEL;

/// The object is absent (404), or fails a precondition on its UID or its version (409).
pub const GONE: [u16; 2] = [404, 409];

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Finds the cluster as kubectl does, else uses the pod's service account.
pub async fn connect() -> Result<Client, Failure> {
    let no_cluster = |error: &(dyn Error + 'static)| {
        let message = format!(
            "no Kubernetes cluster is configured: {}. Set KUBECONFIG, or run in a pod that has a \
             service account's token",
            causes(error)
        );
        Failure::new(ErrorReason::EngineUnavailable, message)
    };
    let config = Config::infer().await.map_err(|error| no_cluster(&error))?;
    transport::client(config).map_err(|error| no_cluster(&error))
}

/// One request, with a deadline. `action` completes "could not ...".
pub async fn call<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => result.map_err(|error| failure(action, &error)),
        Err(_) => Err(unavailable(action, "it did not answer in time")),
    }
}

/// Turns a failure with one of these HTTP statuses into None.
pub async fn ignore_status<T>(
    codes: &[u16],
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<Option<T>> {
    match request.await {
        Err(kube::Error::Api(status)) if codes.contains(&status.code) => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the object as admission has changed it, or None if another sandbox has its name. Another
/// replica may have made this very object, and so may a request that got a 504 and was sent again.
pub async fn create_once<K>(api: &Api<K>, object: &K, dry_run: bool) -> kube::Result<Option<K>>
where
    K: ResourceExt + Clone + Debug + Serialize + DeserializeOwned,
{
    match api.create(&PostParams { dry_run, ..Default::default() }, object).await {
        // A full quota is reported before a name that is taken.
        Err(kube::Error::Api(status)) if status.is_already_exists() || status.code == 403 => {
            let id = object.labels().get(ID_LABEL);
            match api.get_opt(&object.name_any()).await? {
                None if status.code == 403 => Err(kube::Error::Api(status)),
                holder => Ok(holder.filter(|holder| holder.labels().get(ID_LABEL) == id)),
            }
        }
        result => result.map(Some),
    }
}

pub fn failure(action: &str, error: &kube::Error) -> Failure {
    let kube::Error::Api(status) = error else {
        return unavailable(action, &causes(error));
    };
    let said = |phrase| status.message.contains(phrase);
    let (reason, remedy) = match status.code {
        403 if said("exceeded quota") => {
            (ErrorReason::QuotaExceeded, "Destroy a sandbox, or ask for less")
        }
        403 if said("violates PodSecurity") => (
            ErrorReason::StartFailed,
            "Keep the spec's hardening, and for the restricted level give a `user` other than root",
        ),
        403 if said("cannot ") => {
            (ErrorReason::EngineError, "Give the controller the Role from deploy/helm")
        }
        401 => (ErrorReason::EngineError, "Renew the controller's credentials for the cluster"),
        400 | 403 | 422 => (ErrorReason::StartFailed, "Change the spec, or ask the operator"),
        // 409 means that racing creates conflicted on a ResourceQuota's counter.
        409 | 429 => (ErrorReason::Overloaded, "Try again shortly"),
        500.. => return unavailable(action, &status.message),
        _ => (ErrorReason::EngineError, "Check [sandboxes.kubernetes] against the cluster"),
    };
    let failure = Failure::new(reason, format!("could not {action}: {}. {remedy}", status.message));
    if reason == ErrorReason::Overloaded { failure.retry_after(RETRY_DELAY) } else { failure }
}

pub fn unavailable(action: &str, cause: &str) -> Failure {
    let message = format!(
        "could not {action} through Kubernetes' API server: {cause}. Check the cluster, and try again"
    );
    Failure::new(ErrorReason::EngineUnavailable, message)
}

/// An error's text with its root cause, which is usually the most specific.
fn causes(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source()).last();
    let (text, root) = (error.to_string(), root.map(ToString::to_string).unwrap_or_default());
    if text.contains(&root) { text } else { format!("{text}: {root}") }
}
