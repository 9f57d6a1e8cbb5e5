//! What the API's descriptor says about each RPC.

use std::{collections::HashMap, sync::LazyLock};

use prost_reflect::{DescriptorPool, MethodDescriptor};
use sandgate_proto::{limits::MAX_REQUEST_BYTES, v1::Capability};

use super::limits::MAX_CONTROL_REQUEST_BYTES;

#[derive(Debug)]
pub struct Rpc {
    pub name: String,
    pub capability: Capability,
    /// Its request names a sandbox. No other RPC but WhoAmI takes a token.
    pub on_one_sandbox: bool,
    pub streams_requests: bool,
    pub streams_responses: bool,
    /// Health or reflection: open to every accepted certificate.
    pub standard: bool,
}

/// As path, name, and whether requests and responses are streams.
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
    let pool = DescriptorPool::decode(sandgate_proto::DESCRIPTOR).expect("the build made it");
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

impl Rpc {
    /// None also for an RPC that declares no capability, so that it cannot be called.
    pub fn at(path: &str) -> Option<&'static Self> {
        BY_PATH.get(path)
    }

    /// Reads the descriptor now, so that the first call need not.
    pub fn prepare() {
        LazyLock::force(&BY_PATH);
    }

    pub fn declared_by(method: &MethodDescriptor) -> Option<Self> {
        let option = method.parent_pool().get_extension_by_name("sandgate.v1.capability")?;
        let number = method.options().get_extension(&option).as_enum_number()?;
        let capability = Capability::try_from(number).ok()?;
        (capability != Capability::Unspecified).then(|| Self {
            name: method.name().to_owned(),
            capability,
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

    pub fn is_stream(&self) -> bool {
        self.streams_requests || self.streams_responses
    }

    /// Whether a shutdown would wait for it in vain. A transfer ends by itself.
    pub fn is_open_ended(&self) -> bool {
        self.streams_responses && self.capability != Capability::FilesRead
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

    /// The audit line of a refused call relies on it.
    #[test]
    fn the_sandbox_is_always_the_first_field() {
        for method in methods() {
            let field = method.input().get_field_by_name("sandbox_id");
            assert!(field.is_none_or(|field| field.number() == 1), "{}", method.full_name());
        }
    }

    #[test]
    fn the_guests_service_is_not_public() {
        assert!(Rpc::at("/sandgate.guest.v1.Guest/Release").is_none());
    }

    #[test]
    fn a_token_cannot_create_or_adopt() {
        let mut beyond = Capability::GRANTABLE.to_vec();
        beyond.retain(|capability| !acts_on_one_sandbox(*capability));
        assert_eq!(beyond, [Capability::Create, Capability::Adopt]);
    }
}
