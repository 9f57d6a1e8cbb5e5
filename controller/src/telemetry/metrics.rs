//! Prometheus metrics. Every label has a small, fixed set of values: no value comes from a caller.

use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};

use crate::{access::FinishedCall, audit_backlog, lifecycle::Counts};

const PREFIX: &str = "sandgate";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    denials: Family<Labels<2>, Counter>,
    refused_connections: Family<Labels<1>, Counter>,
    failed_reloads: Family<Labels<1>, Gauge>,
}

/// The values that are read at each scrape.
pub struct Gauges {
    pub census: Counts,
    pub connections: u32,
    pub certificate_expires_at: SystemTime,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix(PREFIX),
            calls: Family::default(),
            // From a quarter of a millisecond to four minutes.
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_25, 2.0, 21))
            }),
            denials: Family::default(),
            refused_connections: Family::default(),
            failed_reloads: Family::default(),
        };
        let Self { registry, calls, durations, denials, refused_connections, failed_reloads } =
            &mut metrics;
        registry.register(
            "build",
            "The release",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register("calls", "Finished calls", calls.clone());
        registry.register(
            "call_duration_seconds",
            "From a call's start to its end",
            durations.clone(),
        );
        registry.register("denials", "Calls refused for lack of permission", denials.clone());
        registry.register(
            "refused_connections",
            "Refused connections",
            refused_connections.clone(),
        );
        registry.register(
            "reload_failed",
            "1 while the last reload has failed",
            failed_reloads.clone(),
        );
        metrics
    }

    pub fn observe(&self, call: &FinishedCall) {
        let method = ("method", call.method);
        let outcome = call.outcome;
        self.calls.get_or_create(&[method, ("outcome", outcome)]).inc();
        self.durations.get_or_create(&[method]).observe(call.duration.as_secs_f64());
        if call.denied {
            self.denials.get_or_create(&[method, ("reason", outcome)]).inc();
        }
    }

    pub fn count_refused_connection(&self, cause: &'static str) {
        self.refused_connections.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn record_reload(&self, subject: &'static str, succeeded: bool) {
        self.failed_reloads.get_or_create(&[("subject", subject)]).set((!succeeded).into());
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, gauges: &Gauges) -> String {
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)
            .and_then(|()| text::encode(&mut page, &gauges.registry()))
            .expect("writing to a String cannot fail");
        page
    }
}

impl Gauges {
    fn registry(&self) -> Registry {
        let sandboxes = Family::<[(&str, String); 1], Gauge>::default();
        for (status, count) in &self.census.sandboxes {
            sandboxes.get_or_create(&[("status", status.clone())]).set(*count as i64);
        }
        let [size, ready] = [(); 2].map(|()| Family::<[(&str, String); 1], Gauge>::default());
        for pool in &self.census.pools {
            let labels = [("pool", pool.name.clone())];
            size.get_or_create(&labels).set(pool.size as i64);
            ready.get_or_create(&labels).set(pool.ready as i64);
        }
        let expiry = self.certificate_expires_at.duration_since(UNIX_EPOCH).unwrap_or_default();

        let mut registry = Registry::with_prefix(PREFIX);
        registry.register("sandboxes", "The installation's sandboxes", sandboxes);
        registry.register(
            "lost_audit_lines",
            "Audit lines that stderr refused",
            ConstCounter::new(audit_backlog::lost_lines() as u64),
        );
        registry.register("pool_size", "The sandboxes that a pool should hold", size);
        registry.register("pool_ready", "The sandboxes that a pool holds", ready);
        registry.register(
            "connections",
            "Open connections",
            ConstGauge::new(i64::from(self.connections)),
        );
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the server's certificate expires",
            ConstGauge::new(expiry.as_secs() as i64),
        );
        registry
    }
}
