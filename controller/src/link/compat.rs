//! Stands in for the request log that a guest of release df9ff22 lacks.
//!
//! The boot id of such a guest is `LINK.TIME`. A command is known not to have run if the guest
//! remembers every command since TIME. Any other request is known not to have been made if it
//! names this LINK, and the link has not carried it.

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use sha2::{Digest, Sha256};

const MAX_LOGGED_REQUESTS: usize = 4096;

pub struct OldGuest {
    state: Mutex<State>,
}

struct State {
    link_id: u64,
    issued_at: Duration,
    seen: HashSet<[u8; 32]>,
}

impl State {
    fn new() -> Self {
        Self { link_id: rand::random(), issued_at: now(), seen: HashSet::new() }
    }

    fn boot_id(&self) -> String {
        format!("{:016x}.{}", self.link_id, self.issued_at.as_micros())
    }
}

impl Default for OldGuest {
    fn default() -> Self {
        Self { state: Mutex::new(State::new()) }
    }
}

impl OldGuest {
    pub fn boot_id(&self) -> String {
        self.state().boot_id()
    }

    /// Decides whether to start a command that the guest does not know. The guest knows every
    /// command that started within `remembered`.
    pub fn admit_command(&self, boot_id: &str, remembered: Duration) -> Result<(), Failure> {
        let issued_at = boot_id.split_once('.').and_then(|(_, micros)| micros.parse().ok());
        let age = issued_at.and_then(|micros| now().checked_sub(Duration::from_micros(micros)));
        if age.is_some_and(|age| age <= remembered) {
            return Ok(());
        }
        let mut state = self.state();
        state.issued_at = now();
        Err(Failure::may_have_run(&state.boot_id()))
    }

    /// Admits the first attempt of an edit, a removal or a signal, and refuses any other.
    pub fn admit_request(&self, request_id: &str, boot_id: &str) -> Result<(), Failure> {
        if request_id.is_empty() {
            return Ok(());
        }
        let mut state = self.state();
        if state.seen.len() == MAX_LOGGED_REQUESTS {
            *state = State::new();
        }
        let message = "an earlier attempt of this request may have taken effect, and this attempt \
                       did nothing. The sandbox's guest is of an older release, which cannot \
                       repeat a `request_id`: check the effect before you send a new request";
        let refusal = Failure::new(ErrorReason::OutcomeUnknown, message);
        if !boot_id.is_empty() && !boot_id.starts_with(&format!("{:016x}.", state.link_id)) {
            return Err(refusal.with("boot_id", state.boot_id()));
        }
        if state.seen.insert(Sha256::digest(request_id).into()) { Ok(()) } else { Err(refusal) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The wall clock, which a restarted controller and the other replicas share.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_command_starts_only_if_the_guest_remembers_all_since_the_boot_id_was_issued() {
        let guest = OldGuest::default();
        let from_another_link = format!("0.{}", (now() - HOUR).as_micros());
        assert!(guest.admit_command(&from_another_link, 2 * HOUR).is_ok());
        let refusal = guest.admit_command(&from_another_link, HOUR / 2).unwrap_err();
        assert!(guest.admit_command(&refusal.metadata["boot_id"], HOUR / 2).is_ok());
        for unreadable in ["unknown", "0.", &format!("0.{}", u64::MAX)] {
            assert!(guest.admit_command(unreadable, Duration::MAX).is_err(), "{unreadable}");
        }
    }

    #[test]
    fn another_request_is_sent_once_and_only_on_the_link_that_its_boot_id_names() {
        let (guest, relinked) = (OldGuest::default(), OldGuest::default());
        let boot_id = guest.boot_id();
        assert!(guest.admit_request("a", &boot_id).is_ok());
        assert!(guest.admit_request("a", &boot_id).is_err());
        let refusal = relinked.admit_request("a", &boot_id).unwrap_err();
        assert!(relinked.admit_request("b", &refusal.metadata["boot_id"]).is_ok());

        for id in 1..MAX_LOGGED_REQUESTS {
            guest.admit_request(&id.to_string(), &boot_id).unwrap();
        }
        assert!(guest.admit_request("a", &boot_id).is_err());
        assert!(guest.state().seen.is_empty());
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        /// These times are all long ago, or far ahead.
        #[test]
        fn prop_a_made_up_boot_id_admits_nothing(
            boot_id in "[0-9a-f]{1,16}(\\.(-?[0-9]{0,14}|9[0-9]{17,22}|.))?",
        ) {
            let guest = OldGuest::default();
            prop_assert!(guest.admit_command(&boot_id, Duration::from_secs(600)).is_err());
            prop_assert!(guest.admit_request("a", &boot_id).is_err());
        }
    }
}
