//! An operator's secret, which the policy defines.

use std::path::PathBuf;

use sandgate_proto::{Failure, v1::ErrorReason};

use crate::{
    disk,
    model::{HostPattern, SecretValue},
};

#[derive(Debug)]
pub struct NamedSecret {
    pub name: String,
    pub file: PathBuf,
    pub hosts: Vec<HostPattern>,
    /// In lower case.
    pub headers: Vec<String>,
}

impl NamedSecret {
    /// Reads the file for each use, so that a rotation needs no signal. Only the log gets the
    /// file's path, since the error may reach a workload.
    pub async fn read(&self) -> Result<SecretValue, Failure> {
        let file = self.file.clone();
        let text = disk::run_blocking(move || disk::read_text(&file)).await;
        let value = text.map_err(|error| error.to_string()).and_then(|text| {
            SecretValue::parse(text.trim_start_matches('\u{feff}').trim().to_owned())
                .map_err(|problem| format!("the value in {} {problem}", self.file.display()))
        });
        value.map_err(|error| {
            tracing::warn!(secret = self.name, error, "secret not read");
            let message = format!(
                "the file of the operator's secret {} is missing or unusable: have the operator \
                 look at the controller's log",
                self.name
            );
            Failure::new(ErrorReason::Internal, message)
        })
    }
}
