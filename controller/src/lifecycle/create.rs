//! CreateSandbox. It runs in a task of its own, which removes what it made if it fails or its
//! caller has gone.

use std::{sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{CreateSandboxResponse, ErrorReason, PullImageResponse},
};
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Lifecycle, known::Known, lost, reuse::foreign};
use crate::{
    model::{Identity, Name, SandboxId},
    runtime::{CreatePlan, QualifiedName, Record, Updates},
    spec::{Bounds, CanonicalSpec, Spec, check_image},
};

const MAX_KEY_BYTES: usize = 128;
/// An engine reserves a name a moment before it can show who has it.
const RACE_PAUSE: Duration = Duration::from_millis(50);
const RACE_ATTEMPTS: u32 = 1200;

pub struct Create {
    pub owner: Identity,
    pub spec: Spec,
    pub bounds: Bounds,
    pub get_or_create: bool,
    pub idempotency_key: String,
    pub max_sandboxes: Option<u32>,
}

/// A request with all that follows from it.
pub struct Order {
    pub request: Create,
    pub qualified_name: QualifiedName,
    pub canonical: CanonicalSpec,
    pub key_digest: Option<String>,
}

enum Outcome {
    Made(Arc<Known>),
    Reused(Arc<Known>),
}

impl Lifecycle {
    pub async fn create(
        self: &Arc<Self>,
        request: Create,
    ) -> Result<CreateSandboxResponse, Failure> {
        let order = self.order(request)?;
        let title_lock = self.titles.lock(&order.qualified_name).await;
        let abandoned = CancellationToken::new();
        let _on_drop = abandoned.clone().drop_guard();
        let (answer, answered) = oneshot::channel();
        let this = self.clone();
        let work = async move {
            let _title_lock = title_lock;
            let (known, created) = match this.fulfil(&order, &abandoned).await {
                Ok(Outcome::Made(known)) => (known, true),
                Ok(Outcome::Reused(known)) => (known, false),
                Err(failure) => return drop(answer.send(Err(failure))),
            };
            let response = CreateSandboxResponse { sandbox: Some(known.view()), created };
            if answer.send(Ok(response)).is_err() && created && !order.request.get_or_create {
                this.discard(&known.id).await;
            }
        };
        self.tasks.spawn(work.in_current_span());
        answered.await.map_err(lost)?
    }

    pub async fn pull_image(
        &self,
        image: &str,
        platform: &str,
    ) -> Result<Updates<PullImageResponse>, Failure> {
        check_image(image)?;
        self.runtime.pull(image, Some(platform).filter(|platform| !platform.is_empty())).await
    }

    fn order(&self, request: Create) -> Result<Order, Failure> {
        let Create { owner, spec, idempotency_key: key, .. } = &request;
        if key.len() > MAX_KEY_BYTES {
            return Err(Failure::invalid(
                "idempotency_key",
                format!("may have at most {MAX_KEY_BYTES} bytes"),
            ));
        }
        if request.get_or_create && spec.name.is_none() {
            return Err(Failure::invalid(
                "name",
                "get_or_create finds a sandbox by its name: give one",
            ));
        }
        let parts = [owner.as_str().as_bytes(), key.as_bytes()];
        let digest = (!key.is_empty()).then(|| self.installation.derive("idempotency key", &parts));
        let generated = || Name::generate(&digest.unwrap_or_else(rand::random));
        Ok(Order {
            qualified_name: QualifiedName::owned(
                owner,
                spec.name.clone().unwrap_or_else(generated),
            ),
            canonical: spec.canonical(&self.installation),
            key_digest: digest.map(hex::encode),
            request,
        })
    }

    async fn fulfil(
        self: &Arc<Self>,
        order: &Order,
        abandoned: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let Create { owner, spec, bounds, max_sandboxes, .. } = &order.request;
        if spec.name.is_some() && self.adoptions.find(&order.qualified_name).is_some() {
            return Err(foreign(order));
        }
        for attempt in 0..RACE_ATTEMPTS {
            // Only a retry finds a generated name taken, and the engine's refusal then says so.
            let is_likely_free = attempt == 0 && spec.name.is_none();
            if !is_likely_free && let Some(found) = self.runtime.find(&order.qualified_name).await?
            {
                match unless(abandoned, self.reuse(order, found)).await {
                    Err(failure) if failure.reason == ErrorReason::SandboxNotFound => continue,
                    reused => return reused.map(Outcome::Reused),
                }
            }
            let _reservation = match max_sandboxes {
                Some(most) => Some(self.reserve(owner, &order.qualified_name, *most).await?),
                None => None,
            };
            if let Some(claimed) = self.claim(order).await {
                return Ok(Outcome::Made(claimed));
            }
            let mut plan =
                self.plan(SandboxId::random(), order.qualified_name.clone(), spec, bounds);
            plan.record.key_digest = order.key_digest.clone();
            match self.make(plan, abandoned, order.request.get_or_create).await? {
                Some(made) => return Ok(Outcome::Made(made)),
                None => sleep(RACE_PAUSE).await,
            }
        }
        let message =
            "the engine keeps this name for a container that it does not show: use another";
        Err(Failure::new(ErrorReason::EngineError, message))
    }

    pub(super) fn plan(
        &self,
        id: SandboxId,
        qualified_name: QualifiedName,
        spec: &Spec,
        bounds: &Bounds,
    ) -> CreatePlan {
        let mut record = Record::new(id);
        record.requested_spec = spec.redacted.clone();
        record.canonical = spec.canonical(&self.installation);
        record.limits = spec.effective_limits(bounds);
        record.working_dir = spec.working_dir.clone().unwrap_or_default();
        let guest = GuestConfig {
            env: spec.env.clone(),
            shell: spec.shell.clone(),
            working_dir: record.working_dir.clone(),
            lifetime_seconds: record.limits.lifetime_seconds.unwrap_or_default(),
            idle_timeout_seconds: record.limits.idle_timeout_seconds.unwrap_or_default(),
            proxy: !spec.allow_hosts.is_empty(),
            ..self.guest_config(&record.id)
        };
        CreatePlan {
            qualified_name,
            spec: spec.clone(),
            record,
            host_paths: bounds.host_paths.clone(),
            guest,
        }
    }

    /// Gives a running, linked sandbox, or None if the title is taken, or leaves nothing.
    /// One that is `shared` is finished once it exists: another controller may have handed it out.
    pub(super) async fn make(
        self: &Arc<Self>,
        plan: CreatePlan,
        abandoned: &CancellationToken,
        shared: bool,
    ) -> Result<Option<Arc<Known>>, Failure> {
        // Before the queue, so that a slow pull holds up no other image's sandboxes.
        let pulled = async {
            let progress =
                self.runtime.pull(&plan.spec.image, plan.spec.platform.as_deref()).await?;
            progress.try_for_each(|_| async { Ok(()) }).await
        };
        unless(abandoned, pulled).await?;
        let _turn = unless(abandoned, self.admission.turn()).await?;

        let id = plan.record.id.clone();
        let made = async {
            // Never dropped midway: the engine would go on, and finish after the clean-up.
            let Some(container) = self.runtime.create(plan).await? else { return Ok(None) };
            let known = self.known.remember(container);
            match shared {
                true => self.boot(&known).await?,
                false => unless(abandoned, self.boot(&known)).await?,
            }
            Ok(Some(known))
        };
        let made = made.await;
        if made.is_err() {
            self.discard(&id).await;
        }
        made
    }

    /// Starts a sandbox, and returns once it takes commands.
    pub(super) async fn boot(self: &Arc<Self>, known: &Arc<Known>) -> Result<(), Failure> {
        if let Err(failure) = self.runtime.start(&known.container()).await {
            // If someone has removed it meanwhile, that is the news.
            self.refresh(known).await?;
            return Err(if known.facts().doomed { known.id.not_found() } else { failure });
        }
        self.link(known).await.map(drop)
    }

    /// Removes a sandbox that no caller has been given.
    pub(super) async fn discard(&self, id: &SandboxId) {
        let removed = async {
            match self.runtime.get(id).await? {
                Some(container) => self.runtime.remove(&container).await,
                None => Ok(()),
            }
        };
        if let Err(error) = removed.await {
            tracing::warn!(sandbox = %id, %error, "clean-up left to the sweep");
        }
        self.known.forget(id);
    }
}

async fn unless<T>(
    abandoned: &CancellationToken,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let gone = || Failure::new(ErrorReason::ShuttingDown, "the create was given up: try again");
    abandoned.run_until_cancelled(work).await.ok_or_else(gone)?
}
