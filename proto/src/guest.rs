//! What controller and guest agree on. Released values never change: a controller meets old guests.

#[allow(clippy::all)]
mod generated {
    // Nested as the packages are, since the generated code reaches `v1` by a relative path.
    use crate::v1;
    pub mod guest {
        pub mod v1 {
            tonic::include_proto!("sandgate.guest.v1");
        }
    }
}
pub use generated::guest::v1::*;

pub const PROTOCOL_VERSION: u32 = 1;

/// Holds the [`GuestConfig`].
pub const CONFIG_VARIABLE: &str = "SANDGATE_GUEST";

/// The guest's first bytes on a link. They tell it apart from an engine's error text.
pub const GREETING: &[u8; 8] = b"sandgate";

/// On a call with a token: the users, beside the default one, whose commands the call may reach.
/// They are separated by commas. Without this header a call reaches every command.
pub const USERS_HEADER: &str = "sandgate-users";

/// The name of a user whose number the image does not know.
pub const UNLISTED_USER_NAME: &str = "sandbox";

pub const SECRET_BYTES: usize = 32;

/// Sent from outside the sandbox, this makes the guest stop with [`exit_code::DISK_LIMIT`].
pub const DISK_LIMIT_SIGNAL: &str = "SIGUSR1";

/// Likewise with [`exit_code::IDLE`], in a guest that knows RunStartup.
pub const IDLE_SIGNAL: &str = "SIGUSR2";

/// The guest's exit code tells a later controller why the sandbox stopped.
pub mod exit_code {
    pub const REQUESTED: i32 = 0;
    pub const EXPIRED: i32 = 80;
    pub const IDLE: i32 = 81;
    pub const DISK_LIMIT: i32 = 82;
    pub const FAILED: i32 = 83;
    pub const PARENT_STOPPED: i32 = 84;
    /// After TERM from outside. Not 0, with which a kubelet forgets that it evicted the pod.
    pub const TERMINATED: i32 = 143;
}

/// The termination message of a pod's init container that reached the network against its policy.
pub const NETWORK_REACHABLE: &str = "network reachable";

/// A guest that a pod runs in place of its image's program, to learn the image's settings.
pub mod image_probe {
    /// If this is set, the guest only writes its report, as the container's termination message.
    pub const VARIABLE: &str = "SANDGATE_IMAGE_PROBE";
    /// A report has this, the working directory and the arguments, each followed by NUL, and then
    /// the number of the signal that stopped the container.
    pub const HEADER: &str = "sandgate image 1";
}
