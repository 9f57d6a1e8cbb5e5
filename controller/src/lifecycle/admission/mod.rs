//! Decides whether a create may go ahead: the controller's queue, and the owner's quota.

mod queue;
mod quotas;

pub use queue::CreateQueue;
pub use quotas::{Quotas, Reservation};
