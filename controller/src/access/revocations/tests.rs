use std::fs;

use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::{
    access::{
        limits::{
            MAX_REVOCATIONS_BY_ALL_HOLDERS, MAX_REVOCATIONS_BY_ONE_HOLDER, MAX_TOKEN_REVOCATIONS,
        },
        token::{Origin, tests::token},
    },
    model::SandboxId,
    store::{Revocation, Revoked, SqliteRevocations},
};

const DATABASE: &str = "records/revocations.db";
const LATER: u64 = 4_000_000_000;

async fn open(dir: &TempDir) -> Result<Arc<Revocations>, Failure> {
    Revocations::open(Box::new(SqliteRevocations::new(dir.path())), true).await
}

fn by_id(id: impl ToString, expiry: u64) -> Revoked {
    Revoked::Token { id: id.to_string(), issuer: "ci".into(), expiry }
}

fn entry(what: Revoked) -> Revocation {
    Revocation { id: "a".into(), at: 100, what, holder: None }
}

fn index_of(what: Revoked) -> Index {
    Index::new([entry(what)].iter())
}

fn from_certificate(issuer: &str, key_id: &str, issued_at: u64) -> Token {
    let origin = Origin::Certificate(CertificateId { key_id: key_id.into(), issued_at });
    Token { origin, ..token(issuer, &[]) }
}

fn untraced(issuer: &str, expiry: u64) -> Token {
    Token { origin: Origin::UntracedToken { expiry }, ..token(issuer, &[]) }
}

#[test]
fn a_token_ends_with_the_certificate_that_gave_it() {
    let key = index_of(Revoked::Key { identity: "ci".into(), key_id: "a".into() });
    let identity = index_of(Revoked::Identity { identity: "ci".into() });
    for (token, by_key, by_identity) in [
        (from_certificate("ci", "a", 100), true, true),
        (from_certificate("ci", "a", 101), true, false),
        (from_certificate("ci", "b", 100), false, true),
        (from_certificate("other", "a", 100), false, false),
        (untraced("ci", LATER), true, true),
        (untraced("other", LATER), false, false),
    ] {
        assert_eq!(
            (key.has_token(&token), identity.has_token(&token)),
            (by_key, by_identity),
            "{token:?}"
        );
    }
}

#[test]
fn an_untraced_token_ends_those_that_may_have_been_delegated_from_it() {
    let (issuer, sandbox) = ("ci".into(), token("ci", &[]).sandbox.to_string());
    let index = index_of(Revoked::UntracedToken { id: "9".into(), issuer, sandbox, expiry: 500 });
    assert!(index.has_token(&untraced("ci", 500)) && index.has_token(&untraced("ci", 499)));
    for spared in [
        untraced("ci", 501),
        untraced("other", 500),
        Token { sandbox: SandboxId::random(), ..untraced("ci", 500) },
        Token { expiry: 500, ..from_certificate("ci", "a", 1) },
    ] {
        assert!(!index.has_token(&spared), "{spared:?}");
    }
}

#[tokio::test]
async fn racing_replicas_lose_no_revocation_and_expired_ones_go() {
    let dir = TempDir::new().unwrap();
    let replicas = [open(&dir).await.unwrap(), open(&dir).await.unwrap()];
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    replicas[0].add("ci", None, by_id("old", 1)).await.unwrap();
    let adds = (0..12).map(|n| replicas[n % 2].add("ci", None, by_id(n % 9, LATER)));
    assert!(join_all(adds).await.iter().all(Result::is_ok));
    let restarted = open(&dir).await.unwrap();
    assert_eq!(restarted.cache.lock().await.lists().next().unwrap().entries.len(), 9);
}

#[tokio::test]
async fn nobody_uses_up_anothers_room() {
    let dir = TempDir::new().unwrap();
    let revocations = open(&dir).await.unwrap();
    revocations.add("ci", None, by_id("first", LATER)).await.unwrap();
    for (count, stored_holder, refused, served) in [
        (MAX_REVOCATIONS_BY_ONE_HOLDER, Some("a"), Some("a"), ("ci", Some("b"))),
        (MAX_REVOCATIONS_BY_ALL_HOLDERS, Some("a"), Some("b"), ("ci", None)),
        (MAX_TOKEN_REVOCATIONS, None, None, ("other", None)),
    ] {
        let holder = stored_holder.map(str::to_owned);
        let mut list = RevocationList::new("ci");
        list.entries = vec![Revocation { holder, ..entry(by_id("x", LATER)) }; count];
        let (key, revision) = revocations.store.revisions().await.unwrap().drain().next().unwrap();
        revocations.store.compare_and_swap(&key, Some(&revision), list.encode()).await.unwrap();

        let failure = revocations.add("ci", refused, by_id("y", LATER)).await.unwrap_err();
        assert_eq!(failure.reason, ErrorReason::QuotaExceeded);
        revocations.add(served.0, served.1, by_id("y", LATER)).await.unwrap();
    }
    let certificate = Revoked::Key { identity: "ci".into(), key_id: "a".into() };
    revocations.add("ci", None, certificate).await.unwrap();
}

#[tokio::test]
async fn undoing_an_identitys_second_revocation_leaves_its_first() {
    let dir = TempDir::new().unwrap();
    let revocations = open(&dir).await.unwrap();
    let revoke = || revocations.add("admin", None, Revoked::Identity { identity: "ci".into() });
    let (first, second) = (revoke().await.unwrap(), revoke().await.unwrap());
    revocations.remove("admin", &second.id).await.unwrap();
    assert!(revocations.check_token(&from_certificate("ci", "a", first.at)).is_err());
    assert_eq!(revocations.check_token(&from_certificate("ci", "a", second.at)), Ok(()));
}

#[tokio::test]
async fn a_lost_or_damaged_store_allows_nothing_until_it_is_restored() {
    let (dir, innocent) = (TempDir::new().unwrap(), token("ci", &[]));
    let (revocations, path) = (open(&dir).await.unwrap(), dir.path().join(DATABASE));
    revocations.add("ci", None, by_id("x", LATER)).await.unwrap();
    let backup = fs::read(&path).unwrap();
    for damage in [None, Some(&[][..]), Some(&[7; 4096][..]), Some(&backup[..5000])] {
        damage.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        // A write before the next poll must not hide the loss.
        assert!(revocations.add("ci", None, by_id("y", LATER)).await.is_err());
        assert!(revocations.refresh().await.is_err());
        let refusal = revocations.check_token(&innocent).unwrap_err();
        assert_eq!(
            (refusal.reason, refusal.retry_after),
            (ErrorReason::RevocationsUnreadable, None)
        );
        assert!(!revocations.allows_egress(&innocent.issuer, SystemTime::now()));
        assert_eq!(open(&dir).await.err(), Some(refusal));

        fs::write(&path, &backup).unwrap();
        revocations.refresh().await.unwrap();
        assert_eq!(revocations.check_token(&innocent), Ok(()));
    }
}

#[tokio::test]
async fn the_last_reading_holds_only_through_a_short_outage() {
    let (dir, innocent) = (TempDir::new().unwrap(), token("ci", &[]));
    let revocations = open(&dir).await.unwrap();
    revocations.add("ci", None, by_id("x", LATER)).await.unwrap();
    fs::remove_file(dir.path().join(DATABASE)).unwrap();
    fs::create_dir(dir.path().join(DATABASE)).unwrap();

    assert!(revocations.refresh().await.is_err());
    assert_eq!(revocations.check_token(&innocent), Ok(()));
    assert!(revocations.check_token(&Token { id: "x".into(), ..innocent.clone() }).is_err());
    revocations.cache.lock().await.read_at -= MAX_REVOCATIONS_AGE;
    assert!(revocations.refresh().await.is_err());
    assert!(revocations.check_token(&innocent).unwrap_err().retry_after.is_some());
}
