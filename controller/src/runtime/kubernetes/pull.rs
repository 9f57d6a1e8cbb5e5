//! What a node's failed pull means. The kubelet passes on only its runtime's words.

use sandgate_proto::{Failure, v1::ErrorReason};

use super::pod_state::{Startup, start_failed};
use crate::runtime::PullCause;

/// `image` is the spec's, or None for the guest's. Returns None if the container does not wait
/// because of a failed pull, or the kubelet's next attempt has yet to show the cause.
pub fn startup(image: Option<&str>, reason: &str, message: &str) -> Option<Startup> {
    let cause = match reason {
        // A burst of creates hits the kubelet's own rate limit.
        _ if message.contains("pull QPS exceeded") => return None,
        // Some kubelets end the message with the image's quoted name, and give no cause.
        "ImagePullBackOff" if !message.contains("\": ") => return None,
        "RegistryUnavailable" => PullCause::Unavailable,
        "ImagePullBackOff" if message.contains("registry is unavailable") => PullCause::Unavailable,
        "ErrImagePull" | "ImagePullBackOff" => PullCause::of(message),
        "InvalidImageName" | "ErrImageNeverPull" => PullCause::NotFound,
        "SignatureValidationFailed" => PullCause::Denied,
        _ => return None,
    };
    let said = format!("{reason}: {}", message.trim_end_matches('.'));
    let failure = match image {
        Some(image) => {
            cause.failure(image, format!("could not pull image {image}: {said}. {}", remedy(cause)))
        }
        None if cause == PullCause::NoPlatform => guest_lacks_architecture(&said),
        None => start_failed(&format!("the operator's guest_image was not pulled: {said}")),
    };
    Some(if cause.is_transient() {
        Startup::RetryingPull(failure)
    } else {
        Startup::Failed(failure)
    })
}

fn remedy(cause: PullCause) -> &'static str {
    match cause {
        PullCause::NotFound | PullCause::Denied => {
            "Check its name, and that the operator's image_pull_secrets cover its registry"
        }
        PullCause::NoPlatform => {
            "It has no build for the node's architecture: set `platform` to one that it has"
        }
        PullCause::RateLimited => {
            "Try again later, or have the operator add a login to image_pull_secrets, or a mirror"
        }
        PullCause::Unavailable => "The registry is in trouble: try again later",
        PullCause::Unreachable => "Check the registry's address, and that the nodes can reach it",
    }
}

pub fn guest_lacks_architecture(cause: &str) -> Failure {
    let message = format!(
        "the sandbox did not start: the operator's guest_image has no guest for the node's \
         architecture ({cause}). Leave out `platform`, or have the operator list the image's \
         architectures in [sandboxes.kubernetes]"
    );
    Failure::new(ErrorReason::StartFailed, message)
}

/// The messages follow those that the kubelet, containerd and CRI-O are documented to give.
#[cfg(test)]
mod tests {
    use super::*;

    const PULL: &str = r#"failed to pull and unpack image "r.example/timeout:503""#;

    #[test]
    fn a_fault_that_may_pass_is_left_to_the_kubelet() {
        for cause in [
            "429 Too Many Requests - Server message: toomanyrequests: You have reached your limit",
            "unexpected status from HEAD request: 503 Service Unavailable",
            "dial tcp 192.0.2.1:443: i/o timeout",
            "net/http: TLS handshake timeout",
        ] {
            let failed = format!("{PULL}: {cause}");
            let backing_off = format!(r#"Back-off pulling image "a": ErrImagePull: {failed}"#);
            for (reason, message) in [("ErrImagePull", failed), ("ImagePullBackOff", backing_off)] {
                for image in [Some("a"), None] {
                    let Some(Startup::RetryingPull(failure)) = startup(image, reason, &message)
                    else {
                        panic!("{message}")
                    };
                    assert!(failure.message.contains(cause));
                    assert_eq!(failure.retry_after.is_some(), image.is_some());
                }
            }
        }
    }

    #[test]
    fn a_back_off_with_no_cause_decides_nothing() {
        assert_eq!(startup(Some("a"), "ImagePullBackOff", r#"Back-off pulling image "a:1""#), None);
    }

    #[test]
    fn a_lasting_fault_fails_at_once_with_its_remedy() {
        use ErrorReason::{ImageNotFound, StartFailed};
        let no_build = "no match for platform in manifest: not found";
        for (image, cause, reason, remedy) in [
            (Some("a"), "r.example/timeout:503: not found", ImageNotFound, "Check its name"),
            (Some("a"), "lookup r.example: no such host", ImageNotFound, "registry's address"),
            (Some("a"), "401 Unauthorized", ImageNotFound, "image_pull_secrets"),
            (Some("a"), no_build, ImageNotFound, "set `platform`"),
            (
                Some("a"),
                "no image found in image index for architecture",
                ImageNotFound,
                "`platform`",
            ),
            (None, no_build, StartFailed, "list the image's architectures"),
            (None, "not found", StartFailed, "guest_image was not pulled"),
        ] {
            let message = format!("{PULL}: {cause}");
            let Some(Startup::Failed(failure)) = startup(image, "ErrImagePull", &message) else {
                panic!("{message}")
            };
            assert_eq!(failure.reason, reason, "{cause}");
            assert!(failure.message.contains(remedy), "{}", failure.message);
        }
    }
}
