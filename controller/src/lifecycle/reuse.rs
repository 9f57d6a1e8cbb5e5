//! What a create does with a sandbox that already has its name. A refusal touches nothing.

use std::sync::Arc;

use sandgate_proto::{Failure, v1::ErrorReason};

use super::{Lifecycle, create::Order, known::Known};
use crate::runtime::{Container, NameLookup};

impl Lifecycle {
    pub(super) async fn reuse(
        self: &Arc<Self>,
        order: &Order,
        found: NameLookup,
    ) -> Result<Arc<Known>, Failure> {
        let NameLookup::Sandbox(container) = found else { return Err(foreign(order)) };
        let known = self.known.remember(*container);
        let container = known.container();
        let refusal = match (self.is_retry(order, &container), order.request.get_or_create) {
            (true, _) if container.record.canonical != order.canonical => Some(Failure::invalid(
                "idempotency_key",
                "was used with another spec: use a new key",
            )),
            (true, _) => None,
            (false, true) => self.difference(order, &container).await?,
            (false, false) => Some(name_in_use(order)),
        };
        if let Some(refusal) = refusal {
            return Err(refusal.with("sandbox_id", &known.id));
        }
        // Its creator is another controller, or a dead one. Starting twice does no harm.
        if container.is_new() {
            self.boot(&known).await?;
        } else if container.is_running() {
            self.link(&known).await?;
        } else {
            return Err(container.not_running());
        }
        Ok(known)
    }

    async fn difference(
        &self,
        order: &Order,
        container: &Container,
    ) -> Result<Option<Failure>, Failure> {
        let about = |kind, cause: &str, fields: &[&str]| {
            let cause = format!("{cause} {}", fields.join(", "));
            mismatch(order, kind, &cause).with("fields", fields.join(","))
        };
        let mut differing = container.record.canonical.differing_fields(&order.canonical);
        if differing.is_empty() {
            differing = order.request.spec.unmet_limits(&container.record.limits);
        }
        Ok(if !differing.is_empty() {
            Some(about("different_spec", "was created with another", &differing))
        } else if !container.drifted.is_empty() {
            Some(about("drifted", "was changed through the engine, in its", &container.drifted))
        } else if self.runtime.image_changed(container).await? {
            Some(about("image_changed", "runs an older build of its", &["image"]))
        } else {
            None
        })
    }

    fn is_retry(&self, order: &Order, container: &Container) -> bool {
        order.key_digest.is_some()
            && (order.qualified_name.name.is_generated()
                || container.record.key_digest == order.key_digest
                || self.pools.claim_digest(&container.record.id) == order.key_digest)
    }
}

/// The name is that of a container which is not Sandgate's own.
pub fn foreign(order: &Order) -> Failure {
    match order.request.get_or_create {
        true => {
            mismatch(order, "not_created_by_library", "is a container that Sandgate did not create")
        }
        false => name_in_use(order),
    }
}

fn mismatch(order: &Order, kind: &str, cause: &str) -> Failure {
    let name = &order.qualified_name.name;
    let message = format!("sandbox {name} {cause}. Destroy it, or choose another name");
    Failure::new(ErrorReason::SpecMismatch, message).with("name", name).with("mismatch", kind)
}

fn name_in_use(order: &Order) -> Failure {
    let name = &order.qualified_name.name;
    let message =
        format!("the name {name} is in use. Use get_or_create to share it, or choose another name");
    Failure::new(ErrorReason::NameInUse, message).with("name", name)
}
