//! A live view of all sandboxes and what they use, for `top` and `ui`.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    convert::Infallible,
    future::pending,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::watch, time::sleep};

use super::{error::CliResult, lifecycle::MAX_CONCURRENCY, output::system_time, selection::Filter};
use crate::{
    Change, Client,
    v1::{self, GetSandboxStatsResponse as Stats, SandboxStatus},
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Five minutes of them.
const MAX_SAMPLES: usize = 150;
/// A watch misses adopted containers and other replicas' extensions, so it starts again after
/// this long. That makes the controller inspect each sandbox, so a long list waits a second for each.
const MIN_WATCH_SECONDS: u64 = 60;
/// No list or watch has services. They are looked for at the start, and then in every fifth round.
const ROUNDS_PER_SERVICE_SEARCH: u64 = 5;
/// Short, so that the viewer soon learns that the figures are stale.
pub const RETRY_WINDOW: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Fleet {
    pub entries: BTreeMap<String, Entry>,
    /// Grows with each change, so that a reader can ask what is new.
    pub version: u64,
    /// The version at which the last samples were taken, and how often that has been done.
    sampled_at: u64,
    pub rounds: u64,
    is_listed: bool,
    watch_error: Option<String>,
    stats_error: Option<String>,
}

#[derive(Default)]
pub struct Entry {
    pub state: v1::Sandbox,
    pub version: u64,
    /// Oldest first.
    pub samples: VecDeque<Sample>,
}

pub struct Sample {
    pub version: u64,
    /// The same for all samples of a round.
    pub time: SystemTime,
    /// How many CPUs were busy since the sample before.
    pub cpus: Option<f64>,
    pub stats: Stats,
}

impl Entry {
    pub fn is_service(&self) -> bool {
        !self.state.parent_id.is_empty()
    }
}

impl Fleet {
    /// Why the view is stale.
    pub fn error(&self) -> Option<&str> {
        self.watch_error.as_deref().or(self.stats_error.as_deref())
    }

    /// None if the sandbox did not answer in the last round.
    pub fn current<'a>(&self, entry: &'a Entry) -> Option<&'a Sample> {
        entry.samples.back().filter(|sample| sample.version == self.sampled_at)
    }

    pub fn running(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.state.status() == SandboxStatus::Running)
    }

    fn set_state(&mut self, state: v1::Sandbox) {
        let entry = self.entries.entry(state.id.clone()).or_default();
        if entry.state != state {
            self.version += 1;
            (entry.state, entry.version) = (state, self.version);
        }
    }

    /// The services of the running sandboxes, each named `SANDBOX/SERVICE`, by id.
    fn service_names(&self) -> BTreeMap<String, String> {
        let mut names = BTreeMap::new();
        for Entry { state, .. } in self.running() {
            for (name, id) in &state.services {
                names.insert(id.clone(), format!("{}/{name}", state.name));
            }
        }
        names
    }

    fn add_samples(&mut self, readings: BTreeMap<String, Stats>) {
        (self.version, self.rounds) = (self.version + 1, self.rounds + 1);
        self.sampled_at = self.version;
        let time = SystemTime::now();
        for (id, stats) in readings {
            let Some(Entry { samples, .. }) = self.entries.get_mut(&id) else { continue };
            let cpus = samples.back().and_then(|before| busy_cpus(&before.stats, &stats));
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample { version: self.version, time, cpus, stats });
        }
    }
}

/// None across a restart, which sets the count back. The guest's figures are untrusted.
fn busy_cpus(before: &Stats, now: &Stats) -> Option<f64> {
    let elapsed = system_time(now.measured_at)?.duration_since(system_time(before.measured_at)?);
    let cpus = (now.cpu_seconds? - before.cpu_seconds?) / elapsed.ok()?.as_secs_f64();
    (cpus.is_finite() && cpus >= 0.0).then_some(cpus)
}

/// Keeps `fleet` up to date. It fails only before the first samples, and outlasts later errors.
pub async fn monitor(
    client: &Client,
    filter: &Filter,
    fleet: &watch::Sender<Fleet>,
) -> CliResult<Infallible> {
    filter.check_owner_is_visible(client).await?;
    let client = client.clone().with_retry_window(RETRY_WINDOW);
    tokio::select! {
        failed = keep_watching(&client, filter, fleet) => failed,
        failed = keep_sampling(&client, fleet) => failed,
    }
}

async fn keep_watching(
    client: &Client,
    filter: &Filter,
    fleet: &watch::Sender<Fleet>,
) -> CliResult<Infallible> {
    let labels = filter.labels.pairs()?;
    loop {
        if let Err(error) = watch_once(client, &labels, filter, fleet).await {
            if fleet.borrow().rounds == 0 {
                return Err(error.into());
            }
            fleet.send_modify(|fleet| fleet.watch_error = Some(error.to_string()));
            sleep(SAMPLE_INTERVAL).await;
        }
    }
}

async fn watch_once(
    client: &Client,
    labels: &[(&str, &str)],
    filter: &Filter,
    fleet: &watch::Sender<Fleet>,
) -> crate::Result<()> {
    let (mut changes, mut listed) = (client.watch(labels), BTreeSet::new());
    let mut ends_at = None;
    loop {
        let end = async {
            match ends_at {
                Some(time) => tokio::time::sleep_until(time).await,
                None => pending().await,
            }
        };
        let change = tokio::select! {
            change = changes.try_next() => change?,
            () = end => None,
        };
        let Some(change) = change else { return Ok(()) };
        fleet.send_modify(|fleet| match change {
            Change::Changed(state) if filter.matches_owner(&state) => {
                listed.insert(state.id.clone());
                fleet.set_state(state);
            }
            Change::Changed(state) | Change::Removed(state) => _ = fleet.entries.remove(&state.id),
            Change::Synced => {
                fleet.entries.retain(|id, entry| listed.contains(id) || entry.is_service());
                (fleet.is_listed, fleet.watch_error) = (true, None);
                let seconds = MIN_WATCH_SECONDS.max(listed.len() as u64);
                ends_at = Some(tokio::time::Instant::now() + Duration::from_secs(seconds));
            }
        });
    }
}

async fn keep_sampling(client: &Client, fleet: &watch::Sender<Fleet>) -> CliResult<Infallible> {
    let _ = fleet.subscribe().wait_for(|fleet| fleet.is_listed).await;
    loop {
        let is_first = fleet.borrow().rounds == 0;
        // CPU use needs two samples, so the second comes early.
        let pause = sleep(if is_first { SAMPLE_INTERVAL / 2 } else { SAMPLE_INTERVAL });
        update_services(client, fleet).await;
        let ids: Vec<_> = fleet.borrow().running().map(|entry| entry.state.id.clone()).collect();
        let (readings, error) = match client.stats(&ids).await {
            Ok(readings) => (readings, None),
            Err(error) if is_first => return Err(error.into()),
            Err(error) => (BTreeMap::new(), Some(error.to_string())),
        };
        fleet.send_modify(|fleet| {
            fleet.add_samples(readings);
            fleet.stats_error = error;
        });
        pause.await;
    }
}

/// A service has an entry while it runs.
async fn update_services(client: &Client, fleet: &watch::Sender<Fleet>) {
    let mut unsure = fleet.borrow().service_names();
    fleet.send_modify(|fleet| {
        fleet.entries.retain(|id, entry| !entry.is_service() || unsure.contains_key(id));
        let is_due = fleet.rounds.is_multiple_of(ROUNDS_PER_SERVICE_SEARCH);
        unsure.retain(|id, _| {
            is_due && fleet.entries.get(id).and_then(|entry| fleet.current(entry)).is_none()
        });
    });
    let mut answers = stream::iter(unsure)
        .map(async |(id, name)| (client.get(&id).await, id, name))
        .buffer_unordered(MAX_CONCURRENCY);
    while let Some((answer, id, name)) = answers.next().await {
        // After one failure of the connection, the rest would fail as slowly.
        if answer.as_ref().is_err_and(|error| error.reason().is_none()) {
            return;
        }
        fleet.send_modify(|fleet| match answer {
            Ok(service) if service.state().status() == SandboxStatus::Running => {
                fleet.set_state(v1::Sandbox { name, ..service.state().clone() });
            }
            _ => _ = fleet.entries.remove(&id),
        });
    }
}

#[cfg(test)]
mod tests {
    use prost_types::Timestamp;

    use super::*;

    fn reading(seconds: i64, cpu_seconds: f64) -> Stats {
        let measured_at = Some(Timestamp { seconds, nanos: 0 });
        Stats { measured_at, cpu_seconds: Some(cpu_seconds), ..Default::default() }
    }

    #[test]
    fn cpu_use_is_the_rate_between_two_readings_unless_they_make_no_sense() {
        let before = reading(10, 5.0);
        assert_eq!(busy_cpus(&before, &reading(12, 8.0)), Some(1.5));
        for now in [reading(12, 1.0), reading(10, 6.0), reading(9, 6.0), reading(12, f64::NAN)] {
            assert_eq!(busy_cpus(&before, &now), None);
        }
    }

    #[test]
    fn old_samples_are_dropped_and_a_missed_round_leaves_no_current_one() {
        let mut fleet = Fleet::default();
        fleet.set_state(v1::Sandbox { id: "a".into(), ..Default::default() });
        for second in 0..2 * MAX_SAMPLES as i64 {
            fleet.add_samples([("a".into(), reading(second, 0.0))].into());
        }
        assert_eq!(fleet.entries["a"].samples.len(), MAX_SAMPLES);
        assert!(fleet.current(&fleet.entries["a"]).is_some());
        fleet.add_samples(BTreeMap::new());
        assert!(fleet.current(&fleet.entries["a"]).is_none());
    }
}
