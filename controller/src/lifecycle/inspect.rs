//! GetSandbox and ListSandboxes.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};
use tokio::time::{Instant, timeout};

use super::{
    cache::{Cache, not_found_as_none},
    guest::Guests,
    sandbox::{CachedSandbox, has_deadline_unknown_to_platform},
};
use crate::{
    model::{Identity, Name, SandboxId, Scope},
    runtime::{Container, NameLookup, QualifiedName},
    spec::CREATED_BY_LABEL,
};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
const MAX_PAGE_BYTES: usize = 3 << 20;
const CONCURRENT_INSPECTS: usize = 8;
/// After this long, a sandbox is described without the fields that only its guest knows.
const GUEST_INFO_TIMEOUT: Duration = Duration::from_secs(2);

/// Selects the sandboxes of a list or a watch.
pub struct Filter {
    pub scope: Scope,
    /// All must match. An empty value matches any value.
    pub labels: BTreeMap<String, String>,
}

impl Filter {
    pub fn matches(&self, container: &Container) -> bool {
        let label = |key: &str| match container.record.requested_spec.labels.get(key) {
            None if key == CREATED_BY_LABEL && !container.record.adopted => Some("sandgate"),
            value => value.map(String::as_str),
        };
        let has_label = |(key, wanted): (&String, &String)| {
            label(key).is_some_and(|value| wanted.is_empty() || value == wanted)
        };
        // A service is reached through its parent.
        container.record.parent.is_none()
            && container.qualified_name.is_in(&self.scope)
            && self.labels.iter().all(has_label)
    }
}

pub struct Inspector {
    cache: Arc<Cache>,
    guests: Arc<Guests>,
}

impl Inspector {
    pub(super) fn new(cache: &Arc<Cache>, guests: &Arc<Guests>) -> Arc<Self> {
        Arc::new(Self { cache: cache.clone(), guests: guests.clone() })
    }

    pub async fn get(&self, scope: &Scope, id: &SandboxId) -> Result<v1::Sandbox, Failure> {
        self.describe(&self.cache.get(scope, id).await?).await
    }

    pub async fn find(&self, owner: &Identity, name: &str) -> Result<v1::Sandbox, Failure> {
        let not_found = || {
            let message = format!("you have no sandbox named {name:?}: list your sandboxes");
            Failure::new(ErrorReason::SandboxNotFound, message).with("name", name)
        };
        let name = QualifiedName::owned(owner, Name::parse(name).map_err(|_| not_found())?);
        match self.cache.look_up(&name).await? {
            Some(NameLookup::Sandbox(found)) => self.describe(&self.cache.insert(*found)).await,
            _ => Err(not_found()),
        }
    }

    pub async fn list(
        self: &Arc<Self>,
        scope: Scope,
        request: v1::ListSandboxesRequest,
    ) -> Result<v1::ListSandboxesResponse, Failure> {
        let page_size = match request.page_size as usize {
            0 => DEFAULT_PAGE_SIZE,
            size => size.min(MAX_PAGE_SIZE),
        };
        let mut page = self.matching(&Filter { scope, labels: request.labels }).await?;
        page.retain(|sandbox| sandbox.id().as_str() > request.page_token.as_str());
        let mut response = v1::ListSandboxesResponse::default();
        if page.len() > page_size {
            page.truncate(page_size);
            response.next_page_token = page[page_size - 1].id().to_string();
        }
        let (mut described, mut bytes) = (pin!(self.describe_all(page)), 0);
        while let Some(sandbox) = described.try_next().await? {
            bytes += sandbox.encoded_len();
            let id = sandbox.id.clone();
            response.sandboxes.push(sandbox);
            if bytes > MAX_PAGE_BYTES {
                response.next_page_token = id;
                break;
            }
        }
        Ok(response)
    }

    /// Sorted by id.
    pub(super) async fn matching(
        &self,
        filter: &Filter,
    ) -> Result<Vec<Arc<CachedSandbox>>, Failure> {
        let listed_at = Instant::now();
        let mut summaries = self.cache.list_summaries().await?;
        summaries.retain(|summary| filter.matches(summary));
        summaries.sort_by(|a, b| a.record.id.cmp(&b.record.id));
        Ok(summaries.into_iter().map(|each| self.cache.insert_summary(each, listed_at)).collect())
    }

    /// Leaves out the sandboxes that have been removed meanwhile.
    pub(super) fn describe_all(
        self: &Arc<Self>,
        sandboxes: Vec<Arc<CachedSandbox>>,
    ) -> impl Stream<Item = Result<v1::Sandbox, Failure>> + use<> {
        let this = self.clone();
        let describe = move |sandbox: Arc<CachedSandbox>| {
            let this = this.clone();
            async move { not_found_as_none(this.describe(&sandbox).await) }
        };
        stream::iter(sandboxes)
            .map(describe)
            .buffered(CONCURRENT_INSPECTS)
            .try_filter_map(|found| async { Ok(found) })
    }

    pub(super) async fn describe(
        &self,
        sandbox: &Arc<CachedSandbox>,
    ) -> Result<v1::Sandbox, Failure> {
        let container = self.cache.refresh(sandbox).await?;
        self.cache.records().refresh_cached(sandbox).await;
        // A new link also sends the recorded deadline, in case its writer died before sending it.
        let needs_guest = has_deadline_unknown_to_platform(&container)
            || sandbox.recorded_deadline().is_some()
            || container.record.working_dir.is_empty();
        if needs_guest && container.is_running() && !sandbox.has_guest_info() {
            drop(timeout(GUEST_INFO_TIMEOUT, self.guests.link(sandbox)).await);
        }
        Ok(sandbox.to_proto())
    }
}
