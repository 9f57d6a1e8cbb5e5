//! A client's folder: certificate, key, CA and the `client.toml` that names them.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use super::{
    Address, Authority, Error, Validity, authority::load_or_create_key, certificate::Certificate,
};
use crate::{disk, model::Identity};

const CA: &str = "ca.pem";
const CERT: &str = "cert.pem";
const KEY: &str = "key.pem";

/// Who may read a folder's key.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Readers {
    #[default]
    Owner,
    Group,
    Everyone,
}

impl Readers {
    fn dir_mode(self) -> u32 {
        match self {
            Self::Owner => 0o700,
            Self::Group => 0o750,
            Self::Everyone => 0o755,
        }
    }

    fn key_mode(self) -> u32 {
        self.dir_mode() & 0o666
    }
}

#[derive(Serialize, Deserialize)]
struct ClientConfig {
    version: u32,
    endpoint: String,
    ca: PathBuf,
    cert: PathBuf,
    key: PathBuf,
}

pub struct ClientFolder {
    pub identity: Identity,
    pub dir: PathBuf,
    pub readers: Readers,
}

impl ClientFolder {
    /// Writes a new key and certificate, and returns when the certificate expires. Refuses to
    /// replace the certificate of another identity.
    pub fn issue(
        &self,
        authority: &Authority,
        validity: Validity,
        now: SystemTime,
    ) -> Result<SystemTime, Error> {
        if let Some(holder) = self.certificate().and_then(|found| found.identity.ok())
            && holder != self.identity
        {
            return Err(Error::Occupied { dir: self.dir.clone(), holder });
        }
        disk::create_dir(&self.dir, self.readers.dir_mode())?;
        let key = KeyPair::generate()?;
        self.write_key_and_ca(&key, authority)?;
        self.write_certificate(&key, None, authority, validity, now)
    }

    /// Writes the files that are missing or due for renewal, and returns the next renewal time.
    /// The key never changes, so a client cannot read a certificate and a key that do not match.
    pub fn ensure_current(
        &self,
        authority: &Authority,
        validity: Validity,
        now: SystemTime,
    ) -> Result<SystemTime, Error> {
        disk::create_dir(&self.dir, self.readers.dir_mode())?;
        let key = load_or_create_key(&self.dir.join(KEY), self.readers.key_mode())?;
        self.write_key_and_ca(&key, authority)?;
        let old = self.certificate().filter(|found| found.public_key == key.public_key_raw());
        let current = old.as_ref().filter(|found| {
            authority.is_issuer_of(found)
                && found.identity.as_ref() == Ok(&self.identity)
                && (found.not_before..validity.renewal_time(found.not_after)).contains(&now)
        });
        Ok(validity.renewal_time(match current {
            Some(current) => current.not_after,
            None => self.write_certificate(&key, old.as_ref(), authority, validity, now)?,
        }))
    }

    /// That of the folder's certificate, unless it is missing or has expired.
    pub fn key_id(&self, now: SystemTime) -> Option<String> {
        self.certificate()
            .filter(|found| found.not_after > now)
            .map(|found| found.id.key_id.to_string())
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.join("client.toml")
    }

    /// Writes a `client.toml`. If the folder is at or below that file's directory, the paths in
    /// the file are relative, so that both can be moved together.
    pub fn write_config(&self, path: &Path, endpoint: &Address) -> Result<(), Error> {
        let dir = self.dir.strip_prefix(disk::parent(path)).unwrap_or(&self.dir);
        let config = ClientConfig {
            version: 1,
            endpoint: endpoint.to_string(),
            ca: dir.join(CA),
            cert: dir.join(CERT),
            key: dir.join(KEY),
        };
        let text = toml::to_string(&config).map_err(|error| Error::unusable(dir, error))?;
        disk::create_dir(disk::parent(path), self.readers.dir_mode())?;
        Ok(disk::replace(path, text.as_bytes(), disk::PUBLIC)?)
    }

    fn certificate(&self) -> Option<Certificate> {
        Certificate::from_pem(&disk::read(&self.dir.join(CERT)).ok()?)
    }

    fn write_key_and_ca(&self, key: &KeyPair, authority: &Authority) -> Result<(), Error> {
        disk::replace(
            &self.dir.join(KEY),
            key.serialize_pem().as_bytes(),
            self.readers.key_mode(),
        )?;
        Ok(disk::replace(&self.dir.join(CA), authority.pem(), disk::PUBLIC)?)
    }

    fn write_certificate(
        &self,
        key: &KeyPair,
        renews: Option<&Certificate>,
        authority: &Authority,
        validity: Validity,
        now: SystemTime,
    ) -> Result<SystemTime, Error> {
        let pem = authority.sign_client(&self.identity, key, renews, validity, now)?;
        disk::replace(&self.dir.join(CERT), pem.as_bytes(), disk::PUBLIC)?;
        Ok(validity.expiry_if_signed_at(now))
    }
}

/// The endpoint in a `client.toml` that a controller wrote, if there is one.
pub fn recorded_endpoint(path: &Path) -> Option<Address> {
    toml::from_str::<ClientConfig>(&disk::read_text(path).ok()?).ok()?.endpoint.parse().ok()
}
