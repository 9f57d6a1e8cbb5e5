use super::{CallClass::*, *};
use crate::access::token::tests::token;

fn limiter(calls: u32, streams: u32, per_second: u32) -> CallLimiter {
    CallLimiter::new(CallLimits {
        calls_per_identity: calls.try_into().unwrap(),
        streams_per_identity: streams.try_into().unwrap(),
        calls_per_second_per_identity: per_second.try_into().unwrap(),
    })
}

fn identity(name: &str) -> Identity {
    Identity::parse(name).unwrap()
}

fn token_from(root_id: impl ToString) -> Token {
    Token { ancestors: vec![root_id.to_string()], ..token("issuer", &[]) }
}

/// Acquires permits until one is refused.
fn fill(limiter: &CallLimiter, token: Option<&Token>, class: CallClass) -> Vec<CallPermit> {
    std::iter::from_fn(|| limiter.try_acquire(&identity("busy"), token, class).ok()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_full_class_blocks_no_other_class_and_no_other_identity() {
    let limiter = limiter(2, 3, 100);
    let held = CallClass::ALL.map(|class| fill(&limiter, None, class));
    assert_eq!(held.each_ref().map(Vec::len), [2, 3, 2, 3, 3, 2]);

    for (class, key) in [(Unary, "calls_per_identity"), (Stream, "streams_per_identity")] {
        let failure = limiter.try_acquire(&identity("busy"), None, class).err().unwrap();
        assert_eq!(failure.metadata["limit"], key);
        assert_eq!(failure.retry_after, Some(BUSY_RETRY_DELAY));
        assert!(limiter.try_acquire(&identity("other"), None, class).is_ok());
    }
    drop(held);
    assert_eq!(fill(&limiter, None, Stream).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn each_token_has_its_own_limit_and_all_tokens_share_a_larger_one() {
    let limiter = limiter(2, 3, 100);
    let held: Vec<_> = (0..6).map(|id| fill(&limiter, Some(&token_from(id)), Stream)).collect();
    assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3, 3, 3, 0, 0]);
    assert_eq!(fill(&limiter, None, Stream).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_stated_maximum_is_what_an_identity_can_reach() {
    let limiter = limiter(2, 3, 1000);
    let tokens: Vec<_> = (0..9).map(token_from).collect();
    let mut held = Vec::new();
    for token in tokens.iter().map(Some).chain([None]) {
        held.extend(CallClass::ALL.into_iter().flat_map(|class| fill(&limiter, token, class)));
    }
    assert_eq!(held.len() as u32, limiter.max_calls_per_identity());
}

#[tokio::test(start_paused = true)]
async fn a_call_past_the_rate_succeeds_after_the_delay_it_was_given() {
    let (limiter, busy) = (limiter(9, 9, 2), identity("busy"));
    tokio::time::advance(Duration::from_secs(60)).await;
    assert_eq!(fill(&limiter, None, Unary).len(), 2);
    let delay = limiter.try_acquire(&busy, None, Stream).err().unwrap().retry_after.unwrap();
    assert_eq!(delay, Duration::from_millis(500));

    tokio::time::advance(delay).await;
    assert_eq!(fill(&limiter, None, Unary).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn other_calls_do_not_use_up_the_rate_of_those_that_end_work() {
    let limiter = limiter(9, 9, 2);
    assert_eq!(fill(&limiter, None, Stream).len(), 2);
    assert_eq!(fill(&limiter, None, Signal).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn only_idle_accounts_are_removed() {
    let limiter = limiter(1, 1, 100);
    let _held = fill(&limiter, None, Unary);
    for number in 0..1000 {
        let (job, token) = (identity(&format!("job-{number}")), token_from(number));
        limiter.try_acquire(&job, Some(&token), Unary).unwrap();
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    assert!(lock(&limiter.usage).len() < 20);
    assert!(fill(&limiter, None, Unary).is_empty());
}
