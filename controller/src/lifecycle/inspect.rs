//! The verbs that only look.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use sandgate_proto::{
    Failure,
    guest::{UsageRequest, UsageResponse},
    v1::{self, ErrorReason},
};
use tokio::time::{Instant, timeout};

use super::{Lifecycle, known::Known, pool::PoolCounts};
use crate::{
    link::{self, ANSWER_TIMEOUT},
    model::{Identity, Name, SandboxId, Scope},
    runtime::{Container, NameLookup, QualifiedName},
    spec::CREATED_BY_LABEL,
};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
const PAGE_BYTES: usize = 3 << 20;
const CONCURRENT_INSPECTS: usize = 8;

pub type Labels = BTreeMap<String, String>;

/// As of the last sweep or call.
pub struct Counts {
    pub sandboxes: BTreeMap<String, usize>,
    pub pools: Vec<PoolCounts>,
}

impl Known {
    /// The platform's account, completed by the guest's.
    pub fn view(&self) -> v1::Sandbox {
        let facts = self.facts();
        let mut sandbox = facts.container.to_proto();
        if let Some(told) = &facts.told {
            if sandbox.working_dir.is_empty() {
                sandbox.working_dir = told.working_dir.clone();
            }
            if facts.container.record.pooled && facts.container.is_running() {
                sandbox.expires_at = told.expires_at.map(Into::into);
            }
        }
        if let Some(link) = facts.link.as_ref().filter(|_| facts.container.is_running()) {
            sandbox.boot_id = link.boot_id();
        }
        sandbox.description = crate::notes::description(&sandbox);
        sandbox
    }
}

pub fn matches(container: &Container, scope: &Scope, labels: &Labels) -> bool {
    let own = |key: &str| match container.record.requested_spec.labels.get(key) {
        None if key == CREATED_BY_LABEL && !container.record.adopted => Some("sandgate"),
        value => value.map(String::as_str),
    };
    container.qualified_name.is_in(scope)
        && labels
            .iter()
            .all(|(key, value)| own(key).is_some_and(|own| value.is_empty() || own == value))
}

impl Lifecycle {
    pub async fn get(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        self.describe(&self.visible(scope, id).await?).await
    }

    pub async fn find(
        self: &Arc<Self>,
        owner: &Identity,
        name: &str,
    ) -> Result<v1::Sandbox, Failure> {
        let absent = || {
            let message = format!("you have no sandbox named {name:?}: list them for their names");
            Failure::new(ErrorReason::SandboxNotFound, message).with("name", name)
        };
        let qualified_name = QualifiedName::owned(owner, Name::parse(name).map_err(|_| absent())?);
        let container = match self.runtime.find(&qualified_name).await? {
            Some(NameLookup::Sandbox(container)) => Some(*container),
            _ => self.adoptions.find(&qualified_name),
        };
        self.describe(&self.known.remember(container.ok_or_else(absent)?)).await
    }

    pub async fn list(
        self: &Arc<Self>,
        scope: &Scope,
        request: v1::ListSandboxesRequest,
    ) -> Result<v1::ListSandboxesResponse, Failure> {
        let page_size = match request.page_size as usize {
            0 => DEFAULT_PAGE_SIZE,
            size => size.min(MAX_PAGE_SIZE),
        };
        let mut rest = self.matching(scope, &request.labels).await?;
        rest.retain(|known| known.id.as_str() > request.page_token.as_str());
        let beyond = rest.split_off(page_size.min(rest.len()));
        let mut response = v1::ListSandboxesResponse::default();
        if let Some(last) = rest.last().filter(|_| !beyond.is_empty()) {
            response.next_page_token = last.id.to_string();
        }
        let (mut described, mut bytes) = (pin!(self.describe_all(rest)), 0);
        while let Some(sandbox) = described.try_next().await? {
            bytes += sandbox.encoded_len();
            let id = sandbox.id.clone();
            response.sandboxes.push(sandbox);
            if bytes > PAGE_BYTES {
                response.next_page_token = id;
                break;
            }
        }
        Ok(response)
    }

    pub async fn stats(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::GetSandboxStatsResponse, Failure> {
        let UsageResponse { memory_bytes, cpu_seconds, pids, .. } =
            self.usage(scope, id, UsageRequest::default()).await?;
        let disk_bytes = self.known.get(id).and_then(|known| known.facts().disk_bytes);
        Ok(v1::GetSandboxStatsResponse { memory_bytes, cpu_seconds, pids, disk_bytes })
    }

    pub async fn check_host(&self) -> Result<v1::CheckHostResponse, Failure> {
        Ok(v1::CheckHostResponse { checks: self.runtime.check().await })
    }

    pub fn counts(&self) -> Counts {
        use v1::SandboxStatus::{Created, Creating, Paused, Running, Stopped};
        // An alert cannot compare a series that is absent.
        let zeros = [Creating, Created, Running, Stopped, Paused].map(|status| (status.name(), 0));
        let mut sandboxes = BTreeMap::from(zeros);
        for container in self.known.all().iter().map(|known| known.container()) {
            if container.qualified_name.identity().is_some() {
                *sandboxes.entry(container.status.name()).or_default() += 1;
            }
        }
        Counts { sandboxes, pools: self.pools.counts() }
    }

    pub(super) async fn usage(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
        request: UsageRequest,
    ) -> Result<UsageResponse, Failure> {
        let guest = self.reach(scope, id).await?;
        let mut client = sandgate_proto::guest::guest_client::GuestClient::new(guest.channel());
        let usage = client.usage(request);
        match timeout(ANSWER_TIMEOUT, usage).await.map_err(link::unreachable)? {
            Ok(usage) => Ok(usage.into_inner()),
            Err(status) => Err(guest.explain(status).await),
        }
    }

    /// In the order of their ids.
    pub(super) async fn matching(
        &self,
        scope: &Scope,
        labels: &Labels,
    ) -> Result<Vec<Arc<Known>>, Failure> {
        let listed_at = Instant::now();
        let mut outlines = self.runtime.list().await?;
        outlines.extend(self.adoptions.all());
        outlines.retain(|outline| matches(outline, scope, labels));
        outlines.sort_by(|a, b| a.record.id.cmp(&b.record.id));
        Ok(outlines.into_iter().map(|outline| self.known.note(outline, listed_at)).collect())
    }

    /// Leaves out those that have gone meanwhile.
    pub(super) fn describe_all(
        self: &Arc<Self>,
        all: Vec<Arc<Known>>,
    ) -> impl Stream<Item = Result<v1::Sandbox, Failure>> + use<> {
        let this = self.clone();
        let describe = move |known: Arc<Known>| {
            let this = this.clone();
            async move { unless_gone(this.describe(&known).await) }
        };
        stream::iter(all)
            .map(describe)
            .buffered(CONCURRENT_INSPECTS)
            .try_filter_map(|found| async { Ok(found) })
    }

    pub(super) async fn describe(
        self: &Arc<Self>,
        known: &Arc<Known>,
    ) -> Result<v1::Sandbox, Failure> {
        let container = self.refresh(known).await?;
        let needs_guest = container.record.pooled || container.record.working_dir.is_empty();
        if needs_guest && container.is_running() && known.facts().told.is_none() {
            // A guest that is slow to answer must not hide the rest.
            drop(timeout(ANSWER_TIMEOUT / 10, self.link(known)).await);
        }
        Ok(known.view())
    }
}

pub fn unless_gone<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.reason == ErrorReason::SandboxNotFound => Ok(None),
        result => result.map(Some),
    }
}
