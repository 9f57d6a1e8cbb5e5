//! Proof that a call may use a verb. The lifecycle is reached only through its methods.

mod builds;
mod forks;
mod history;
mod revocations;
mod sandboxes;
mod snapshots;
mod tokens;

use std::{collections::BTreeSet, marker::PhantomData, sync::Arc};

use sandgate_proto::{
    Failure,
    v1::{Capability, ErrorReason},
};

use super::{call::Call, caller::token_denied};
use crate::{
    lifecycle::{Guest, Lifecycle},
    model::{Identity, SandboxId, Scope},
};

pub trait Verb {
    const CAPABILITY: Capability;
}

/// A verb that the guest carries out.
pub trait InGuest: Verb {}

/// One type for each capability.
pub mod verb {
    use super::{Capability, InGuest, Verb};

    macro_rules! verbs {
        ($($name:ident),*) => {$(
            pub enum $name {}
            impl Verb for $name {
                const CAPABILITY: Capability = Capability::$name;
            }
        )*};
    }

    verbs!(Create, Inspect, Control, Destroy, Adopt, Snapshot, Delegate, Authenticated);
    verbs!(Exec, FilesRead, FilesWrite, Forward, Update, Build);
    verbs!(Revoke, History);

    impl InGuest for Exec {}
    impl InGuest for FilesRead {}
    impl InGuest for FilesWrite {}
    impl InGuest for Forward {}
}

pub struct Permit<V> {
    call: Arc<Call>,
    verb: PhantomData<fn(V)>,
}

impl<V: Verb> Permit<V> {
    /// Fails unless `access::serve` authorized this request for the same verb.
    pub fn claim<T>(request: tonic::Request<T>) -> Result<(Self, T), Failure> {
        let (_, mut extensions, message) = request.into_parts();
        match extensions.remove::<Arc<Call>>() {
            Some(call) if call.rpc.capability == V::CAPABILITY => {
                Ok((Self { call, verb: PhantomData }, message))
            }
            _ => Err(Failure::new(
                ErrorReason::Internal,
                "a handler asked for a permit that its RPC does not declare. Report this bug.",
            )),
        }
    }

    fn lifecycle(&self) -> &Arc<Lifecycle> {
        &self.call.authorizer.lifecycle
    }

    fn principal(&self) -> &Identity {
        self.call.caller.principal()
    }

    fn scope(&self) -> Scope {
        match self.call.grant.administrator {
            true => Scope::All,
            false => Scope::Owner(self.principal().clone()),
        }
    }

    /// The scope of a call that only looks at sandboxes from outside.
    fn view_scope(&self) -> Scope {
        if self.call.grant.view_all { Scope::All } else { self.scope() }
    }

    /// Parses an id that the caller sent. With a token, only the token's sandbox is accepted.
    fn sandbox(&self, id: &str) -> Result<SandboxId, Failure> {
        self.call.targets.note_sandbox(id);
        let id = SandboxId::parse(id)?;
        match &self.call.caller.token {
            Some(token) if token.sandbox != id => Err(self.other_sandbox(&token.sandbox)),
            _ => {
                self.audit_name(&id);
                Ok(id)
            }
        }
    }

    /// None without a token. The caller may then name any user.
    pub fn token_users(&self) -> Option<&BTreeSet<String>> {
        Some(&self.call.caller.token.as_ref()?.users)
    }

    /// Empty stands for the sandbox's default user.
    pub fn check_user(&self, user: &str) -> Result<(), Failure> {
        if user.is_empty() || self.token_users().is_none_or(|users| users.contains(user)) {
            return Ok(());
        }
        let message = format!(
            "the token does not allow the user {user:?}. Leave `user` out, or ask the sandbox's \
             owner for a token that lists it in `users`"
        );
        Err(Failure::new(ErrorReason::UserNotAllowed, message).with("user", user))
    }

    fn other_sandbox(&self, allowed: &SandboxId) -> Failure {
        let problem = format!("the token is for sandbox {allowed} alone");
        token_denied(V::CAPABILITY, &problem, "Use that sandbox, or get a token for the other one")
    }
}

impl<V: InGuest> Permit<V> {
    pub async fn guest(&self, id: &str) -> Result<Guest, Failure> {
        let id = self.sandbox(id)?;
        let guest = self.lifecycle().guests.get(&self.scope(), &id).await;
        self.audit_name(&id);
        guest
    }

    /// Like [`Permit::guest`], but it starts an idle sandbox that has `resume_on_use`.
    pub async fn guest_resuming(&self, id: &str) -> Result<Guest, Failure> {
        let id = self.sandbox(id)?;
        let guest = self.lifecycle().resumer.guest(&self.scope(), &id, &self.call).await;
        self.audit_name(&id);
        guest
    }
}
