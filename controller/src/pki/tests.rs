use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use proptest::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

use super::{certificate::Certificate, *};
use crate::model::{Identity, proptest_config};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

struct TestCa {
    dir: TempDir,
    authority: Authority,
    now: SystemTime,
}

impl TestCa {
    fn new() -> Self {
        let (dir, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        Self { authority: Authority::open(dir.path(), now).unwrap(), dir, now }
    }

    fn folder(&self, identity: &str) -> ClientFolder {
        let (identity, dir) = (Identity::parse(identity).unwrap(), self.dir.path().join("client"));
        ClientFolder { identity, dir, readers: Readers::Owner }
    }

    fn ensure_current(&self, identity: &str, now: SystemTime) -> [Vec<u8>; 2] {
        let folder = self.folder(identity);
        folder.ensure_current(&self.authority, Validity::default(), now).unwrap();
        ["cert.pem", "key.pem"].map(|name| fs::read(folder.dir.join(name)).unwrap())
    }

    fn identify(&self, pem: &[u8], now: SystemTime) -> Result<String, Rejection> {
        let hosts = ["localhost".parse().unwrap()];
        let trust = self.authority.trust(&hosts, Validity::default(), now).unwrap();
        let chain = [CertificateDer::from_pem_slice(pem).unwrap()];
        trust.verify_chain(&chain, now).map(|(identity, _)| identity.to_string())
    }

    /// None if the handshake fails.
    async fn connect(
        &self,
        version: &'static SupportedProtocolVersion,
        cert: &[u8],
        key: &[u8],
    ) -> Option<Result<String, Rejection>> {
        let provider = Arc::new(crypto_provider());
        let key =
            provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key).unwrap());
        let presented = CertifiedKey::new(vec![cert.to_vec().into()], key.unwrap());
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.authority.pem()).unwrap()).unwrap();
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(presented)));

        let hosts = ["localhost".parse().unwrap()];
        let trust = self.authority.trust(&hosts, Validity::default(), self.now).unwrap();
        let (near, far) = tokio::io::duplex(64 << 10);
        let (_, accepted) = tokio::join!(
            TlsConnector::from(Arc::new(client)).connect("localhost".try_into().unwrap(), near),
            trust.accept(far),
        );
        Some(match accepted.ok()? {
            Handshake::Verified(stream) => Ok(stream.client().identity().to_string()),
            Handshake::Rejected(_, rejection) => Err(rejection),
        })
    }
}

#[tokio::test]
async fn a_certificate_counts_only_with_its_key() {
    let ca = TestCa::new();
    let [cert, key] = ca.ensure_current("ci", ca.now);
    let cert = CertificateDer::from_pem_slice(&cert).unwrap();
    let other_key = KeyPair::generate().unwrap().serialize_pem().into_bytes();
    let mut version_1 = cert.to_vec();
    version_1[cert.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap() + 4] = 0;

    for version in rustls::ALL_VERSIONS {
        assert_eq!(ca.connect(version, &cert, &key).await, Some(Ok("ci".to_owned())));
        assert_eq!(ca.connect(version, &cert, &other_key).await, None);
        let rejection = ca.connect(version, &version_1, &other_key).await.unwrap().unwrap_err();
        assert_eq!(rejection, Rejection::BadCertificate("UnsupportedCertVersion".to_owned()));
    }
}

#[test]
fn a_certificate_is_accepted_only_by_its_own_ca_and_in_its_own_time() {
    let ca = TestCa::new();
    let [cert, _] = ca.ensure_current("ci", ca.now);
    assert_eq!(ca.identify(&cert, ca.now + DAY * 89).unwrap(), "ci");
    assert_eq!(ca.identify(&cert, ca.now + DAY * 91).unwrap_err().cause(), "expired");
    assert_eq!(ca.identify(&cert, ca.now - DAY).unwrap_err().cause(), "not_yet_valid");
    assert_eq!(TestCa::new().identify(&cert, ca.now).unwrap_err().cause(), "unknown_issuer");
    assert_eq!(ca.identify(ca.authority.pem(), ca.now).unwrap_err().cause(), "bad_certificate");
}

#[test]
fn a_managed_certificate_is_renewed_in_its_last_third_under_the_same_key() {
    let ca = TestCa::new();
    let first = ca.ensure_current("ci", ca.now);
    assert_eq!(ca.ensure_current("ci", ca.now + DAY * 59), first);
    let [cert, key] = ca.ensure_current("ci", ca.now + DAY * 61);
    assert_eq!(key, first[1]);
    assert_eq!(ca.identify(&cert, ca.now + DAY * 150).unwrap(), "ci");
}

#[test]
fn a_managed_folder_follows_its_identity_and_replaces_a_lost_key() {
    let ca = TestCa::new();
    ca.ensure_current("old", ca.now);
    let [cert, _] = ca.ensure_current("new", ca.now);
    assert_eq!(ca.identify(&cert, ca.now).unwrap(), "new");

    fs::remove_file(ca.folder("new").dir.join("key.pem")).unwrap();
    let [cert, key] = ca.ensure_current("new", ca.now);
    let key = KeyPair::from_pem(str::from_utf8(&key).unwrap()).unwrap();
    assert_eq!(Certificate::from_pem(&cert).unwrap().public_key, key.public_key_raw());
}

#[test]
fn the_renewed_ca_accepts_what_the_old_one_signed() {
    let mut ca = TestCa::new();
    let (old, late) = (ca.authority.pem().to_vec(), ca.now + DAY * 2430);
    ca.authority.renew(late).unwrap();
    assert_eq!(ca.authority.pem(), old);
    let [cert, _] = ca.ensure_current("ci", late);

    let later = late + DAY * 10;
    ca.authority.renew(later).unwrap();
    let renewed = fs::read(ca.dir.path().join("ca.pem")).unwrap();
    assert!(Certificate::from_pem(&renewed).unwrap().not_after > later + DAY * 3600);
    assert_eq!(ca.identify(&cert, later).unwrap(), "ci");
}

#[test]
fn a_foreign_ca_file_is_never_overwritten() {
    let (ca, other) = (TestCa::new(), TestCa::new());
    fs::write(ca.dir.path().join("ca.pem"), other.authority.pem()).unwrap();
    assert!(matches!(Authority::open(ca.dir.path(), ca.now), Err(Error::Unusable { .. })));
    assert_eq!(fs::read(ca.dir.path().join("ca.pem")).unwrap(), other.authority.pem());
}

fn self_signed(common_name: Option<&str>, names: Vec<SanType>) -> Vec<u8> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "org");
    if let Some(name) = common_name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params.subject_alt_names = names;
    params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
}

#[test]
fn the_identity_is_the_uri_else_the_dns_name_else_the_common_name() {
    let uri = |text: &str| SanType::URI(text.try_into().unwrap());
    let dns = |text: &str| SanType::DnsName(text.try_into().unwrap());
    let identity = |common_name, names| {
        let found = Certificate::from_der(&self_signed(common_name, names)).unwrap();
        found.identity.ok().map(|identity| identity.to_string())
    };
    let all = vec![dns("a.test"), uri("spiffe://x/1"), uri("spiffe://x/2")];
    assert_eq!(identity(Some("cn"), all).unwrap(), "spiffe://x/1");
    assert_eq!(identity(Some("cn"), vec![dns("a.test"), dns("b.test")]).unwrap(), "a.test");
    assert_eq!(
        identity(Some("cn"), vec![SanType::IpAddress([127, 0, 0, 1].into())]).unwrap(),
        "cn"
    );
    assert_eq!(identity(None, vec![]), None);
    assert_eq!(identity(Some("admin\0.test"), vec![]), None);
    assert_eq!(identity(Some("admin"), vec![uri(&"x".repeat(300))]), None);
}

#[test]
fn addresses_are_read_as_people_write_them() {
    let read = |text: &str| text.parse::<Address>().ok().map(|address| address.to_string());
    assert_eq!(read("https://Gate.Example.:7464").unwrap(), "gate.example:7464");
    assert_eq!(read("[::1]:0").unwrap(), "[::1]:0");
    for bad in
        ["7464", ":7464", "gate", "::1:7464", "gate:65536", "http://gate:1", "*.gate:1", "a b:1"]
    {
        assert_eq!(read(bad), None, "{bad}");
    }
}

#[test]
fn a_renewal_does_not_escape_a_revocation() {
    let ca = TestCa::new();
    let identify = |pem: &[u8]| identify_certificate(str::from_utf8(pem).unwrap()).unwrap().1;
    let [first, _] = ca.ensure_current("ci", ca.now);
    let [renewed, _] = ca.ensure_current("ci", ca.now + DAY * 80);
    assert_ne!(first, renewed);
    assert_eq!(identify(&first), identify(&renewed));
    assert_eq!(
        identify(&first).issued_at,
        ca.now.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs()
    );
}

proptest! {
    #![proptest_config(proptest_config())]

    #[test]
    fn prop_an_address_reads_back_as_itself(text in r"(https://)?\[?[a-fxA0-9:.*_é-]{0,12}\]?:\+?[0-9]{0,6}") {
        if let Ok(address) = text.parse::<Address>() {
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }

    #[test]
    fn prop_an_issued_certificate_names_exactly_its_identity(
        name in r"(x://)?[^\p{C}]{1,60}|spiffe://[!-~]{1,200}",
    ) {
        thread_local!(static CA: TestCa = TestCa::new());
        let named = CA.with(|ca| {
            let (identity, key) = (Identity::parse(&name).unwrap(), KeyPair::generate().unwrap());
            let pem = ca.authority.sign_client(&identity, &key, None, Validity::default(), ca.now);
            ca.identify(pem.unwrap().as_bytes(), ca.now)
        });
        prop_assert_eq!(named, Ok(name));
    }

    #[test]
    fn prop_a_damaged_certificate_is_never_accepted(
        at in any::<prop::sample::Index>(),
        flip in 1..=u8::MAX,
    ) {
        thread_local!(static CA: (Trust, Vec<u8>) = {
            let ca = TestCa::new();
            let trust = ca.authority.trust(&[], Validity::default(), ca.now).unwrap();
            let [cert, _] = ca.ensure_current("ci", ca.now);
            (trust, CertificateDer::from_pem_slice(&cert).unwrap().to_vec())
        });
        let accepted = CA.with(|(trust, der)| {
            let mut der = der.clone();
            *at.get_mut(&mut der) ^= flip;
            trust.verify_chain(&[der.into()], SystemTime::now()).is_ok()
        });
        prop_assert!(!accepted);
    }
}
