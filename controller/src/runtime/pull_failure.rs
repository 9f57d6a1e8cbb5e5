//! Why a pull failed. Engines and kubelets say so only in words, which they pass on from the
//! registry and from Go's HTTP client.

use std::time::Duration;

use sandgate_proto::{Failure, v1::ErrorReason};

const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullCause {
    NotFound,
    Denied,
    NoPlatform,
    RateLimited,
    /// The registry failed, or was too slow.
    Unavailable,
    /// The registry's address or certificate is wrong, or there is no network.
    Unreachable,
}

/// The first match decides. Each phrase has a space, so that none can be part of an image's name.
const PHRASES: [(PullCause, &[&str]); 5] = [
    (
        PullCause::NoPlatform,
        &[
            "no matching manifest",
            "no match for platform",
            "no image found in",
            "the specified platform",
        ],
    ),
    (
        PullCause::RateLimited,
        &[" toomanyrequests: ", "too many requests", "rate limit", "rate exceeded"],
    ),
    (
        PullCause::Unreachable,
        &[
            ": lookup ",
            "no such host",
            "server misbehaving",
            "connection refused",
            "network is unreachable",
            "no route to host",
            " x509: ",
            "response to https client",
            "does not look like a tls handshake",
        ],
    ),
    (
        PullCause::Unavailable,
        &[
            "internal server error",
            "bad gateway",
            "service unavailable",
            "gateway time",
            "http status: 5",
            "i/o timeout",
            "handshake timeout",
            "timeout exceeded",
            "deadline exceeded",
            "connection reset",
            "unexpected eof",
        ],
    ),
    (
        PullCause::Denied,
        &[
            " unauthorized: ",
            " denied: ",
            "401 unauthorized",
            "403 forbidden",
            "access denied",
            "is denied",
            "authentication required",
            "authorization failed",
            "no basic auth credentials",
            "invalid username/password",
        ],
    ),
];

impl PullCause {
    pub fn of(message: &str) -> Self {
        let message = format!(" {}", message.to_ascii_lowercase());
        let found = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|p| message.contains(p)));
        found.map_or(Self::NotFound, |(cause, _)| *cause)
    }

    /// Whether the same pull may succeed soon.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::RateLimited | Self::Unavailable)
    }

    /// The value of the metadata `cause`.
    fn name(self) -> &'static str {
        match self {
            Self::NotFound => "not_found",
            Self::Denied => "denied",
            Self::NoPlatform => "no_platform",
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::Unreachable => "unreachable",
        }
    }

    pub fn failure(self, image: &str, message: String) -> Failure {
        let failure = Failure::new(ErrorReason::ImageNotFound, message)
            .with("image", image)
            .with("cause", self.name());
        if self.is_transient() { failure.retry_after(RETRY_DELAY) } else { failure }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{PullCause::*, *};

    /// As Docker, its containerd image store and Podman word them.
    #[test]
    fn each_engines_words_give_the_cause() {
        for (expected, message) in [
            (NotFound, "manifest for r/a:1 not found: manifest unknown: manifest unknown"),
            (NotFound, r#"failed to resolve reference "r/a:1": r/a:1: not found"#),
            (Denied, r#"Head "http://r/v2/a/manifests/1": no basic auth credentials"#),
            (Denied, "unauthorized: authentication required"),
            (Denied, "unexpected status from HEAD request to http://r/v2/a: 401 Unauthorized"),
            (Denied, "pull access denied for a, repository does not exist or may require login"),
            (NoPlatform, "no matching manifest for linux/arm64/v8 in the manifest list entries"),
            (NoPlatform, r#"no image found in manifest list for architecture "arm64""#),
            (RateLimited, "toomanyrequests: retry later"),
            (RateLimited, "error from registry: You have reached your pull rate limit."),
            (RateLimited, "unexpected status from HEAD request to r: 429 Too Many Requests"),
            (Unavailable, "received unexpected HTTP status: 503 Service Unavailable"),
            (Unavailable, r#"Get "https://r/v2/": net/http: TLS handshake timeout"#),
            (Unavailable, "dial tcp 192.0.2.1:443: i/o timeout"),
            (Unreachable, "dial tcp: lookup r on 192.0.2.1:53: read udp: i/o timeout"),
            (Unreachable, "dial tcp 127.0.0.1:5000: connect: connection refused"),
            (Unreachable, "no such host"),
            (Unreachable, "tls: failed to verify certificate: x509: certificate has expired"),
        ] {
            assert_eq!(PullCause::of(message), expected, "{message}");
        }
    }

    #[test]
    fn only_trouble_that_may_pass_is_retried() {
        let failures = [NotFound, Denied, NoPlatform, Unreachable, RateLimited, Unavailable]
            .map(|cause| cause.failure("a", String::new()).retry_after.is_some());
        assert_eq!(failures, [false, false, false, false, true, true]);
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_images_name_is_never_taken_for_a_cause(
            name in "(toomanyrequests|denied|unauthorized|x509|timeout|lookup|[-/.]){1,4}",
        ) {
            let message = format!("manifest for {name}:1 not found: manifest unknown");
            prop_assert_eq!(PullCause::of(&message), NotFound);
        }
    }
}
