//! What the API's descriptor says about each RPC.

use std::{collections::HashMap, sync::LazyLock};

use prost_reflect::{DescriptorPool, MethodDescriptor};
use sandgate_proto::{limits::MAX_REQUEST_BYTES, v1::Capability};

use super::limits::MAX_CONTROL_REQUEST_BYTES;

#[derive(Debug)]
pub struct Rpc {
    pub name: String,
    pub capability: Capability,
    pub class: CallClass,
    /// The request names a sandbox. Only these RPCs, WhoAmI and RevokeToken accept a token.
    pub on_one_sandbox: bool,
    pub streams_requests: bool,
    pub streams_responses: bool,
    /// Health or reflection: open to every accepted certificate.
    pub standard: bool,
}

/// Each class has a separate limit, so that calls which wait never use up the room of the calls
/// that would end the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallClass {
    /// Every unary call that is in no other class.
    Unary,
    /// Streams, and Run, which lasts as long as its command.
    Stream,
    /// CreateSandbox and ForkSandbox, which may wait in a queue.
    Create,
    /// WriteStdin, which waits until the command reads.
    Stdin,
    /// Signal, which includes a cancel.
    Signal,
    /// Stops, destroys and revocations. They must work even when signals wait for a stuck guest.
    Stop,
}

impl CallClass {
    pub const ALL: [Self; 6] =
        [Self::Unary, Self::Stream, Self::Create, Self::Stdin, Self::Signal, Self::Stop];

    fn of(name: &str, is_stream: bool) -> Self {
        match name {
            "Run" => Self::Stream,
            "CreateSandbox" | "ForkSandbox" => Self::Create,
            "WriteStdin" => Self::Stdin,
            "Signal" => Self::Signal,
            "StopSandbox" | "Destroy" | "RevokeToken" | "RevokeCertificates" => Self::Stop,
            _ if is_stream => Self::Stream,
            _ => Self::Unary,
        }
    }

    pub fn ends_work(self) -> bool {
        matches!(self, Self::Signal | Self::Stop)
    }

    /// Follows a number in an error message.
    pub fn description(self) -> &'static str {
        match self {
            Self::Unary => "calls in progress",
            Self::Stream => "open streams and commands",
            Self::Create => "creates in progress",
            Self::Stdin => "writes to stdin in progress",
            Self::Signal => "signals in progress",
            Self::Stop => "stops and destroys in progress",
        }
    }
}

/// Each entry has the path, the name, and whether requests and responses are streams.
const STANDARD: [(&str, &str, bool, bool); 4] = [
    ("/grpc.health.v1.Health/Check", "HealthCheck", false, false),
    ("/grpc.health.v1.Health/Watch", "HealthWatch", false, true),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "Reflection", true, true),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "Reflection", true, true),
];

static BY_PATH: LazyLock<HashMap<String, Rpc>> = LazyLock::new(|| {
    let declared = methods().into_iter().filter_map(|method| {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        Some((path, Rpc::declared_by(&method)?))
    });
    let standard = STANDARD.map(|(path, name, streams_requests, streams_responses)| {
        let rpc = Rpc {
            name: name.to_owned(),
            capability: Capability::Authenticated,
            class: CallClass::of(name, streams_responses),
            on_one_sandbox: false,
            streams_requests,
            streams_responses,
            standard: true,
        };
        (path.to_owned(), rpc)
    });
    declared.chain(standard).collect()
});

pub fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(sandgate_proto::DESCRIPTOR).expect("the descriptor is valid");
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

impl Rpc {
    /// Also returns None for an RPC that declares no capability, so that it cannot be called.
    pub fn at(path: &str) -> Option<&'static Self> {
        BY_PATH.get(path)
    }

    /// Reads the descriptor now, so that the first call does not wait for that.
    pub fn load_all() {
        LazyLock::force(&BY_PATH);
    }

    pub fn declared_by(method: &MethodDescriptor) -> Option<Self> {
        let option = method.parent_pool().get_extension_by_name("sandgate.v1.capability")?;
        let number = method.options().get_extension(&option).as_enum_number()?;
        let capability = Capability::try_from(number).ok()?;
        let is_stream = method.is_client_streaming() || method.is_server_streaming();
        (capability != Capability::Unspecified).then(|| Self {
            name: method.name().to_owned(),
            capability,
            class: CallClass::of(method.name(), is_stream),
            on_one_sandbox: method.input().get_field_by_name("sandbox_id").is_some(),
            streams_requests: method.is_client_streaming(),
            streams_responses: method.is_server_streaming(),
            standard: false,
        })
    }

    pub fn max_request_bytes(&self) -> usize {
        use Capability::*;
        match self.capability {
            Exec | FilesRead | FilesWrite | Forward => MAX_REQUEST_BYTES,
            _ => MAX_CONTROL_REQUEST_BYTES,
        }
    }

    /// Whether the call might never end by itself, so that a drain must end it. A file transfer
    /// does end by itself.
    pub fn is_open_ended(&self) -> bool {
        match self.class {
            CallClass::Stdin => true,
            CallClass::Stream => {
                !matches!(self.capability, Capability::FilesRead | Capability::FilesWrite)
                    && self.name != "PutBuildContext"
            }
            _ => false,
        }
    }
}

/// Whether a token can make use of this capability.
pub fn acts_on_one_sandbox(capability: Capability) -> bool {
    BY_PATH.values().any(|rpc| rpc.capability == capability && rpc.on_one_sandbox)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rpc_declares_a_capability() {
        for method in methods() {
            assert!(Rpc::declared_by(&method).is_some(), "{}", method.full_name());
        }
        let exec = Rpc::at("/sandgate.v1.Processes/Exec").unwrap();
        assert_eq!(exec.capability, Capability::Exec);
        assert!(exec.on_one_sandbox && exec.is_open_ended());
    }

    /// `Protocol::read_sandbox_id` relies on this.
    #[test]
    fn the_sandbox_is_always_the_first_field() {
        for method in methods() {
            let field = method.input().get_field_by_name("sandbox_id");
            assert!(field.is_none_or(|field| field.number() == 1), "{}", method.full_name());
        }
    }

    #[test]
    fn calls_that_wait_and_calls_that_end_work_have_their_own_classes() {
        for (path, class, is_open_ended) in [
            ("Processes/Run", CallClass::Stream, true),
            ("Processes/WriteStdin", CallClass::Stdin, true),
            ("Processes/Signal", CallClass::Signal, false),
            ("Sandboxes/CreateSandbox", CallClass::Create, false),
            ("Sandboxes/StopSandbox", CallClass::Stop, false),
            ("Sandboxes/Destroy", CallClass::Stop, false),
            ("Sandboxes/WatchSandboxes", CallClass::Stream, true),
            ("Files/PutArchive", CallClass::Stream, false),
            ("Files/GetArchive", CallClass::Stream, false),
            ("Files/ReadFile", CallClass::Unary, false),
        ] {
            let rpc = Rpc::at(&format!("/sandgate.v1.{path}")).unwrap();
            assert_eq!((rpc.class, rpc.is_open_ended()), (class, is_open_ended), "{path}");
        }
    }

    #[test]
    fn the_guests_service_is_not_public() {
        assert!(Rpc::at("/sandgate.guest.v1.Guest/Release").is_none());
    }

    #[test]
    fn a_token_cannot_create_adopt_update_or_build() {
        let mut beyond = Capability::GRANTABLE.to_vec();
        beyond.retain(|capability| !acts_on_one_sandbox(*capability));
        use Capability::*;
        assert_eq!(beyond, [Create, Adopt, Update, Build, Revoke, History]);
    }
}
