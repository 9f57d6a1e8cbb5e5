//! Chooses where revocations are kept.

use std::{path::Path, sync::Arc};

use sandgate_proto::Failure;

use crate::{
    access::Revocations,
    lifecycle::Settings,
    model::Installation,
    runtime::kubernetes::{ConfigMapRevocations, OWNER_POD_VARIABLE},
    store::{RevocationStore, SqliteRevocations},
};

/// Reads the revocations, and keeps following them.
pub async fn open(
    settings: &Settings,
    installation: &Installation,
    state_dir: &Path,
    shares_state_dir: bool,
) -> Result<Arc<Revocations>, Failure> {
    // A sidecar is one controller, and what it stores must go when its pod does.
    let is_sidecar = std::env::var_os(OWNER_POD_VARIABLE).is_some_and(|name| !name.is_empty());
    let cluster = settings.kubernetes.as_ref().filter(|_| settings.is_kubernetes() && !is_sidecar);
    let (store, is_shared): (Box<dyn RevocationStore>, _) = match cluster {
        Some(cluster) => {
            (Box::new(ConfigMapRevocations::connect(cluster, installation).await?), true)
        }
        None => (Box::new(SqliteRevocations::new(state_dir)), shares_state_dir),
    };
    let revocations = Revocations::open(store, is_shared).await?;
    tokio::spawn(revocations.clone().follow_store());
    Ok(revocations)
}
