//! Adds and removes revocations.

use std::time::SystemTime;

use sandgate_proto::{Failure, v1::ErrorReason};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::{Revocations, decode, lost, seconds, time};
use crate::{
    access::{
        audit::random_id,
        limits::{
            EXPIRED_REVOCATION_RETENTION, MAX_REVOCATIONS, MAX_REVOCATIONS_BY_ALL_HOLDERS,
            MAX_REVOCATIONS_BY_ONE_HOLDER, MAX_TOKEN_REVOCATIONS, REVOCATIONS_POLL_INTERVAL,
        },
    },
    lifecycle::needs_store,
    store::{Revocation, RevocationList, Revoked},
};

impl Revocations {
    /// It is in force on this controller when this returns. `holder` is as in [`Revocation`].
    pub(in crate::access) async fn add(
        &self,
        revoked_by: &str,
        holder: Option<&str>,
        what: Revoked,
    ) -> Result<Revocation, Failure> {
        let is_identity = matches!(what, Revoked::Identity { .. });
        let add = |list: &mut RevocationList| {
            // An identity's revocation also covers what it creates on a replica that has yet to poll.
            let lag = if is_identity { REVOCATIONS_POLL_INTERVAL } else { Default::default() };
            let at = seconds(SystemTime::now() + lag);
            // An identity gets an entry each time, so that undoing one leaves the earlier ones.
            let covers =
                |entry: &&Revocation| entry.what == what && (!is_identity || entry.at >= at);
            if let Some(entry) = list.entries.iter().find(covers) {
                return Ok(entry.clone());
            }
            check_room(list, holder, &what)?;
            let holder = holder.map(str::to_owned);
            let entry = Revocation { id: random_id(), at, what: what.clone(), holder };
            list.entries.push(entry.clone());
            Ok(entry)
        };
        let entry = self.update(revoked_by, add).await?;
        if is_identity {
            // A certificate's time is in whole seconds. One that is issued after this call must work.
            sleep(time(entry.at + 1).duration_since(SystemTime::now()).unwrap_or_default()).await;
        }
        Ok(entry)
    }

    pub(in crate::access) async fn remove(
        &self,
        revoked_by: &str,
        id: &str,
    ) -> Result<(), Failure> {
        let remove = |list: &mut RevocationList| {
            list.entries.retain(|entry| entry.id != id);
            Ok(())
        };
        self.update(revoked_by, remove).await
    }

    /// Calls `change` again whenever another controller wrote first.
    async fn update<T>(
        &self,
        revoked_by: &str,
        change: impl Fn(&mut RevocationList) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if !self.is_shared {
            let remedy =
                "remove the identity, or its capability `delegate`, from each policy instead";
            return Err(needs_store("`revoke`", remedy));
        }
        let (store, key) = (&*self.store, hex::encode(&Sha256::digest(revoked_by)[..16]));
        let write_lock = self.write_locks.lock().unwrap().entry(key.clone()).or_default().clone();
        let _write_lock = write_lock.lock().await;
        let must_exist = self.cache.lock().await.lists.contains_key(&key);
        let result = loop {
            let Some(stored) = store.get(&key).await? else {
                if must_exist {
                    return Err(lost(store));
                }
                // The list starts empty, so that it has its marker before it has anything to lose.
                store
                    .compare_and_swap(&key, None, RevocationList::new(revoked_by).encode())
                    .await?;
                continue;
            };
            let mut list = decode(store, &stored.text)?;
            remove_expired(&mut list);
            let result = change(&mut list)?;
            store.mark(&key).await?;
            let text = list.encode();
            if text == stored.text
                || store.compare_and_swap(&key, Some(&stored.revision), text).await?
            {
                break result;
            }
        };
        self.refresh().await?;
        Ok(result)
    }
}

pub fn remove_expired(list: &mut RevocationList) {
    let oldest = seconds(SystemTime::now() - EXPIRED_REVOCATION_RETENTION);
    list.entries.retain(|entry| entry.what.expiry().is_none_or(|expiry| expiry >= oldest));
}

/// Tokens cannot use up the room for certificates. The holders of an identity's tokens cannot use
/// up the identity's room, nor can one holder use up the others'.
fn check_room(list: &RevocationList, holder: Option<&str>, what: &Revoked) -> Result<(), Failure> {
    let full = |count: usize, limit: usize, kind: &str, remedy: &str| {
        if count < limit {
            return Ok(());
        }
        let message =
            format!("{limit} revocations {kind} are in force, which is the limit. {remedy}");
        Err(Failure::new(ErrorReason::QuotaExceeded, message))
    };
    let (entries, owner) = (&list.entries, &list.revoked_by);
    if what.expiry().is_some() {
        let remedy = "Each lasts until its token expires, so give tokens a shorter `ttl`. To end \
                      this token now, destroy its sandbox, or have another identity revoke it";
        let tokens = entries.iter().filter(|entry| entry.what.expiry().is_some()).count();
        full(tokens, MAX_TOKEN_REVOCATIONS, &format!("of tokens by {owner}"), remedy)?;
        if let Some(holder) = holder {
            let holders = entries.iter().filter_map(|entry| entry.holder.as_deref());
            let own = holders.clone().filter(|each| *each == holder).count();
            full(own, MAX_REVOCATIONS_BY_ONE_HOLDER, "by this token", remedy)?;
            let kind = format!("by the holders of {owner}'s tokens");
            full(holders.count(), MAX_REVOCATIONS_BY_ALL_HOLDERS, &kind, remedy)?;
        }
    }
    let remedy = "Undo those of certificates that have expired, or revoke as another identity";
    full(entries.len(), MAX_REVOCATIONS, &format!("by {owner}"), remedy)
}
