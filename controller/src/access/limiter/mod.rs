//! Counts the calls of each certificate and token, so that one caller cannot starve another.

#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fmt,
    num::NonZeroU32,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;

use super::{
    limits::{ALL_TOKENS_LIMIT_FACTOR, BUSY_RETRY_DELAY, CallLimits},
    rpc::CallClass,
    token::Token,
};
use crate::model::Identity;

const BURST_WINDOW: Duration = Duration::from_secs(1);

pub struct CallLimiter {
    limits: CallLimits,
    usage: Arc<Mutex<UsageTable>>,
}

type UsageTable = HashMap<Account, Usage>;

/// What a call is counted against. The identity is always that of the call's certificate.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Account {
    /// The calls without a token.
    Certificate(Identity),
    /// The calls with one token, or with the tokens that were delegated from it.
    Token { identity: Identity, root_id: String },
    /// The calls with any token. This bounds what an identity gains by making more tokens.
    AllTokens(Identity),
}

struct Usage {
    in_progress: [u32; CallClass::ALL.len()],
    /// For the rate limit: when the calls so far would have been through at the steady rate.
    /// Calls that end work have their own entry, so that other calls cannot use up their rate.
    caught_up_at: [Instant; 2],
}

/// Counts as one call in progress until it is dropped.
pub struct CallPermit {
    usage: Arc<Mutex<UsageTable>>,
    accounts: Vec<Account>,
    class: CallClass,
}

impl CallLimiter {
    pub fn new(limits: CallLimits) -> Self {
        Self { limits, usage: Arc::default() }
    }

    /// The most calls that one identity can have in progress, with and without tokens.
    pub fn max_calls_per_identity(&self) -> u32 {
        let per_class = CallClass::ALL.map(|class| self.limit_of(class).0.get());
        let per_account = per_class.into_iter().fold(0, u32::saturating_add);
        per_account.saturating_mul(1 + ALL_TOKENS_LIMIT_FACTOR)
    }

    /// Never waits: a call that is over a limit is refused with a retry delay.
    pub fn try_acquire(
        &self,
        identity: &Identity,
        token: Option<&Token>,
        class: CallClass,
    ) -> Result<CallPermit, Failure> {
        let accounts = match token {
            None => vec![Account::Certificate(identity.clone())],
            Some(token) => vec![
                Account::Token { identity: identity.clone(), root_id: token.root_id().to_owned() },
                Account::AllTokens(identity.clone()),
            ],
        };
        let now = Instant::now();
        let mut table = lock(&self.usage);
        // Idle accounts are removed whenever the table would otherwise grow.
        if table.len() + accounts.len() > table.capacity() {
            table.retain(|_, usage| !usage.is_idle(now));
            let in_use = table.len();
            table.reserve(in_use);
        }
        for account in &accounts {
            if let Some(usage) = table.get(account) {
                self.check(account, usage, class, now)?;
            }
        }
        for account in &accounts {
            let usage = table.entry(account.clone()).or_insert_with(|| Usage::new(now));
            usage.in_progress[class as usize] += 1;
            let caught_up_at = &mut usage.caught_up_at[usize::from(class.ends_work())];
            *caught_up_at = now.max(*caught_up_at) + BURST_WINDOW / self.rate_of(account);
        }
        Ok(CallPermit { usage: self.usage.clone(), accounts, class })
    }

    fn check(
        &self,
        account: &Account,
        usage: &Usage,
        class: CallClass,
        now: Instant,
    ) -> Result<(), Failure> {
        let (limit, key) = self.limit_of(class);
        let limit = account.scale(limit);
        if usage.in_progress[class as usize] >= limit {
            let limit = format!("{limit} {}", class.description());
            return Err(overloaded(account, &limit, key, BUSY_RETRY_DELAY));
        }

        let rate = self.rate_of(account);
        let caught_up_at = usage.caught_up_at[usize::from(class.ends_work())] + BURST_WINDOW / rate;
        let too_early_by = caught_up_at.saturating_duration_since(now + BURST_WINDOW);
        if !too_early_by.is_zero() {
            let (limit, key) = (format!("{rate} calls a second"), "calls_per_second_per_identity");
            return Err(overloaded(account, &limit, key, too_early_by.max(BUSY_RETRY_DELAY)));
        }
        Ok(())
    }

    /// The limit on a class's calls in progress, and the config key that sets it.
    fn limit_of(&self, class: CallClass) -> (NonZeroU32, &'static str) {
        match class {
            CallClass::Unary | CallClass::Create | CallClass::Stop => {
                (self.limits.calls_per_identity, "calls_per_identity")
            }
            // Every open command may need a write and a signal at the same time.
            CallClass::Stream | CallClass::Stdin | CallClass::Signal => {
                (self.limits.streams_per_identity, "streams_per_identity")
            }
        }
    }

    fn rate_of(&self, account: &Account) -> u32 {
        account.scale(self.limits.calls_per_second_per_identity)
    }
}

impl Account {
    fn scale(&self, limit: NonZeroU32) -> u32 {
        match self {
            Self::AllTokens(_) => limit.get().saturating_mul(ALL_TOKENS_LIMIT_FACTOR),
            _ => limit.get(),
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Certificate(identity) => write!(formatter, "{identity}"),
            Self::Token { .. } => write!(formatter, "this token"),
            Self::AllTokens(identity) => write!(formatter, "{identity}, across all its tokens,"),
        }
    }
}

impl Usage {
    fn new(now: Instant) -> Self {
        Self { in_progress: Default::default(), caught_up_at: [now; 2] }
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.in_progress.iter().all(|calls| *calls == 0)
            && self.caught_up_at.iter().all(|time| *time <= now)
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        let mut table = lock(&self.usage);
        for account in &self.accounts {
            if let Some(usage) = table.get_mut(account) {
                usage.in_progress[self.class as usize] -= 1;
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn overloaded(account: &Account, limit: &str, key: &str, delay: Duration) -> Failure {
    let message = format!(
        "{account} is at its limit of {limit}. Try again shortly, or raise `{key}` under \
         [limits] in the controller's configuration."
    );
    Failure::new(ErrorReason::Overloaded, message).with("limit", key).retry_after(delay)
}
