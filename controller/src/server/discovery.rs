//! The standard gRPC services: health and reflection.

use prost::Message;
use prost_types::FileDescriptorSet;
use sandgate_proto::DESCRIPTOR;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

pub struct Health {
    reporter: HealthReporter,
    /// Every service of the API, and the empty name, which stands for the whole server.
    names: Vec<String>,
}

impl Health {
    pub async fn report(&self, status: ServingStatus) {
        for name in &self.names {
            self.reporter.set_service_status(name, status).await;
        }
    }
}

pub async fn routes() -> Result<(Routes, Health), tonic_reflection::server::Error> {
    let mut names = vec![String::new()];
    for file in FileDescriptorSet::decode(DESCRIPTOR)?.file {
        names.extend(
            file.service.iter().map(|service| format!("{}.{}", file.package(), service.name())),
        );
    }
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let health = Health { reporter, names };
    health.report(ServingStatus::Serving).await;

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // So that a tool can show an error's reason.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    // Many tools still use only the older version.
    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((routes, health))
}
