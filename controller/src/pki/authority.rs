//! The built-in CA.
//!
//! Its key and name never change, so certificates that it issued stay valid when its own is
//! renewed, and controllers that share a state directory need no lock.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    Error, Host, Pem, Trust,
    certificate::{BUILT_IN_CA_NAME, CLOCK_SKEW, Certificate},
};
use crate::{
    disk,
    model::{Identity, parse_duration},
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CA_VALIDITY: Validity = Validity(DAY.saturating_mul(3650));

/// How long a certificate is valid. It is renewed when a third of that is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Validity(Duration);

impl Validity {
    const MIN: Duration = Duration::from_secs(5);
    /// The CA's certificate always has more time left than this, so it outlives what it signs.
    const MAX: Duration = DAY.saturating_mul(1096);

    /// When to renew a certificate that has this validity and expires at `not_after`.
    pub fn renewal_time(self, not_after: SystemTime) -> SystemTime {
        not_after - self.0 / 3
    }

    pub(super) fn expiry_if_signed_at(self, now: SystemTime) -> SystemTime {
        now + self.0
    }
}

impl Default for Validity {
    fn default() -> Self {
        Self(DAY * 90)
    }
}

impl FromStr for Validity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Some(duration) if (Self::MIN..=Self::MAX).contains(&duration) => Ok(Self(duration)),
            _ => Err(format!("{text:?} is not a duration from 5s to 3years, such as 90days")),
        }
    }
}

impl TryFrom<String> for Validity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    name: String,
    path: PathBuf,
    pem: Vec<u8>,
}

impl Authority {
    pub fn exists_in(dir: &Path) -> bool {
        dir.join("ca.key").exists()
    }

    /// Opens the CA in `dir`, and creates it at first use.
    pub fn open(dir: &Path, now: SystemTime) -> Result<Self, Error> {
        let key = load_or_create_key(&dir.join("ca.key"), disk::PRIVATE)?;
        // The name derives from the key, so that an error message can tell two CAs apart.
        let name = format!(
            "{BUILT_IN_CA_NAME} {}",
            hex::encode(&Sha256::digest(key.public_key_raw())[..6])
        );
        let issuer = Issuer::new(authority_params(&name, now), key);
        let mut authority = Self { issuer, name, path: dir.join("ca.pem"), pem: Vec::new() };
        authority.renew(now)?;
        Ok(authority)
    }

    /// Signs a new certificate for the CA itself, if the old one is missing or due for renewal.
    pub fn renew(&mut self, now: SystemTime) -> Result<(), Error> {
        match disk::read(&self.path) {
            Err(error) if error.is_absent() => {}
            found => {
                let pem = found?;
                let own = Certificate::from_pem(&pem).filter(|found| self.is_issuer_of(found));
                let own = own.ok_or_else(|| {
                    let problem = "it is not the certificate of the built-in CA's key; remove it \
                                   to have it made again, or name a CA of your own under [tls]";
                    Error::unusable(&self.path, problem)
                })?;
                if own.not_before <= now && now < CA_VALIDITY.renewal_time(own.not_after) {
                    self.pem = pem;
                    return Ok(());
                }
            }
        }
        self.pem = authority_params(&self.name, now).self_signed(self.issuer.key())?.pem().into();
        Ok(disk::replace(&self.path, &self.pem, disk::PUBLIC)?)
    }

    /// Serves under `hosts` with a new key, which stays in memory, and accepts this CA's clients.
    pub fn trust(
        &self,
        hosts: &[Host],
        validity: Validity,
        now: SystemTime,
    ) -> Result<Trust, Error> {
        let mut params = leaf_params("Sandgate controller", validity, now);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        for host in hosts {
            params.subject_alt_names.push(match host {
                Host::Ip(ip) => SanType::IpAddress(*ip),
                Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            });
        }
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        let pem = |contents| Pem { path: &self.path, contents };
        Trust::new(
            pem(&self.pem),
            pem(certificate.as_bytes()),
            pem(key.serialize_pem().as_bytes()),
            now,
        )
    }

    /// A renewal starts when the certificate that it `renews` did. Otherwise it would pass for one
    /// that was issued after its identity was revoked.
    pub(super) fn sign_client(
        &self,
        identity: &Identity,
        key: &KeyPair,
        renews: Option<&Certificate>,
        validity: Validity,
        now: SystemTime,
    ) -> Result<String, Error> {
        let name = identity.as_str();
        let is_uri = name.contains("://") && name.is_ascii();
        let mut params = leaf_params(if is_uri { "Sandgate client" } else { name }, validity, now);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if let Some(old) = renews {
            params.not_before = params.not_before.min(old.not_before.into());
        }
        if is_uri {
            params.subject_alt_names = vec![SanType::URI(name.try_into()?)];
        }
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    /// Compares only the issuer's name. That is enough to tell whether a file must be rewritten.
    pub(super) fn is_issuer_of(&self, certificate: &Certificate) -> bool {
        certificate.issuer.strip_prefix("CN=") == Some(&self.name)
    }

    pub(super) fn pem(&self) -> &[u8] {
        &self.pem
    }
}

/// A new key is ECDSA P-256, which every gRPC library supports.
pub(super) fn load_or_create_key(path: &Path, mode: u32) -> Result<KeyPair, Error> {
    let pem = disk::read_or_create(path, KeyPair::generate()?.serialize_pem().as_bytes(), mode)?;
    KeyPair::from_pem(&String::from_utf8_lossy(&pem)).map_err(|_| {
        Error::unusable(
            path,
            "it holds no private key; restore it from a backup, or remove it \
             to have a new one made",
        )
    })
}

fn authority_params(name: &str, now: SystemTime) -> CertificateParams {
    let mut params = leaf_params(name, CA_VALIDITY, now);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn leaf_params(common_name: &str, validity: Validity, now: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // The default serial derives from the key, so a renewed certificate would repeat it.
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + validity.0).into();
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    params
}
