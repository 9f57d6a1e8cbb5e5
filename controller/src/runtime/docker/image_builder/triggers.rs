//! Finds the ONBUILD instructions of an image on Podman, which runs them but shows them in no
//! inspection. Only an export has the image's whole configuration.

use std::{
    collections::HashMap,
    fmt,
    io::{self, Read},
    sync::Mutex,
    time::Duration,
};

use futures_util::TryStreamExt;
use sandgate_proto::{Failure, v1::ErrorReason};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{disk, runtime::docker::errors::EngineResult};

const MAX_CACHED_IMAGES: usize = 1024;
const MAX_CONFIG_BYTES: u64 = 8 << 20;
/// Podman answers only when it has written the whole archive.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct TriggerCache {
    by_id: Mutex<HashMap<String, Vec<String>>>,
    /// One export at a time, since each takes its image's size on the engine's disk.
    exporting: tokio::sync::Mutex<()>,
}

impl TriggerCache {
    pub async fn find(
        &self,
        api: &bollard::Docker,
        id: &str,
        must_be_sure: bool,
    ) -> Result<Vec<String>, Failure> {
        let cached = || self.by_id.lock().unwrap().get(id).cloned();
        if let Some(known) = cached() {
            return Ok(known);
        }
        if !must_be_sure {
            let history =
                api.image_history(id).await.or_engine_error("read the image's history")?;
            if !history.iter().any(|step| step.created_by.contains("ONBUILD ")) {
                return Ok(Vec::new());
            }
        }
        let _exporting = self.exporting.lock().await;
        if let Some(known) = cached() {
            return Ok(known);
        }
        let export = api.clone().with_timeout(EXPORT_TIMEOUT).export_image(id);
        let archive =
            SyncIoBridge::new(StreamReader::new(Box::pin(export.map_err(io::Error::other))));
        let triggers = disk::run_blocking(move || read(archive)).await.map_err(|error| {
            let message = format!("the engine could not export a base image: {error}. See its log");
            Failure::new(ErrorReason::EngineError, message)
        })?;
        let mut known = self.by_id.lock().unwrap();
        if known.len() >= MAX_CACHED_IMAGES {
            known.clear();
        }
        known.insert(id.to_owned(), triggers.clone());
        Ok(triggers)
    }
}

fn read(archive: impl Read) -> io::Result<Vec<String>> {
    for entry in tar::Archive::new(archive).entries()? {
        let entry = entry?;
        let name = entry.path_bytes();
        if name.ends_with(b".json") && &*name != b"manifest.json" {
            let Triggers(found) = serde_json::from_reader(entry.take(MAX_CONFIG_BYTES))?;
            return Ok(found);
        }
    }
    Err(io::Error::other("it has no configuration"))
}

/// Reads `config.OnBuild` as Go does: a key may be in any case, and may be repeated.
#[derive(Default)]
struct Triggers(Vec<String>);

impl<'de> Deserialize<'de> for Triggers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Triggers {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an image's configuration")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let found = match key.to_ascii_lowercase().as_str() {
                "config" => map.next_value::<Option<Self>>()?.map(|inner| inner.0),
                "onbuild" => map.next_value()?,
                _ => map.next_value::<IgnoredAny>().map(|_| None)?,
            };
            self.0.extend(found.into_iter().flatten());
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn no_spelling_that_the_engine_reads_hides_a_trigger() {
        for config in [
            r#"{"config":{"Env":null,"OnBuild":["RUN a"]},"os":"linux"}"#,
            r#"{"CONFIG":{"onbuild":["RUN a"]}}"#,
            r#"{"config":{"OnBuild":["RUN a"]},"config":{}}"#,
        ] {
            assert_eq!(serde_json::from_str::<Triggers>(config).unwrap().0, ["RUN a"], "{config}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_no_case_or_repetition_of_a_key_hides_a_trigger(
            parts in vec(("[cC]onfi[gG]", "[oO]n[bB]uil[dD]", vec(".{0,6}", 0..3)), 0..4),
        ) {
            let mut text = String::from(r#"{"other":{"OnBuild":["not in the config"]}"#);
            for (config, key, triggers) in &parts {
                let list = serde_json::to_string(triggers).unwrap();
                text.push_str(&format!(r#","{config}":{{"{key}":null,"{key}":{list}}}"#));
            }
            text.push('}');
            let Triggers(found) = serde_json::from_str(&text).unwrap();
            prop_assert_eq!(found, Vec::from_iter(parts.into_iter().flat_map(|part| part.2)));
        }
    }
}
