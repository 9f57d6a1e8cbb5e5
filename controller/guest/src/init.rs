//! Sets the guest up, and runs it until the sandbox ends.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        fs::{OpenOptionsExt, PermissionsExt},
        net::UnixListener,
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};
use sandgate_proto::guest::{GuestConfig, exit_code};
use tokio_util::sync::CancellationToken;

use crate::{
    activity::Activity,
    cgroup::Cgroup,
    clock::Clock,
    config, control, files,
    group::{Parent, Services},
    idle,
    link::{self, Router},
    network::{Proxy, TRUST_VARIABLES},
    process::{self, Launcher, Startup, Supervisor},
    reaper::Reaper,
    request_log::RequestLog,
    signals::{self, StopSignals},
    sys,
    users::Users,
    workers,
};

/// A pause this long ends a burst of calls.
const TRIM_AFTER: Duration = Duration::from_secs(2);

/// Returns the guest's exit code.
pub fn run(stops: StopSignals) -> io::Result<i32> {
    let config = config::load()?;
    let listener = link::listen(&config.socket_name)?;
    run_with(config, listener, stops)
}

/// Leaves a guest running in the background, unless one already listens.
pub fn detach() -> io::Result<i32> {
    let config = config::load()?;
    let listener = match link::listen(&config.socket_name) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(0),
        listener => listener?,
    };
    let null = File::options().read(true).write(true).open("/dev/null")?;
    if !sys::fork()? {
        return Ok(0);
    }
    sys::start_session()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    run_with(config, listener, StopSignals::Usual)
}

fn run_with(config: GuestConfig, listener: UnixListener, stops: StopSignals) -> io::Result<i32> {
    sys::block_signals();
    sys::tune_allocator();
    keep_inherited_descriptors_from_commands();
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if !getpid().is_init() {
        set_child_subreaper(Some(getpid()))?;
    }
    workers::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(config, listener, stops))
}

fn keep_inherited_descriptors_from_commands() {
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        if let Some(descriptor @ 3..) = entry.file_name().to_str().and_then(|n| n.parse().ok()) {
            sys::close_on_exec(descriptor);
        }
    }
}

async fn serve(config: GuestConfig, listener: UnixListener, stops: StopSignals) -> io::Result<i32> {
    if !config.adopted {
        let_owner_write_root();
    }
    if config.switch_users {
        // With a read-only root, sudo still works, with a warning and without the proxy.
        let _ = configure_sudo();
    }
    let users = Arc::new(Users::new(&config));
    let working_dir = working_dir(&config, &users)?;
    let clock = Clock::start(config.lifetime_seconds, config.standby_seconds)?;
    let activity = Activity::default();
    let cgroup = Arc::new(Cgroup::open());
    let reaper = Arc::new(Reaper::default());
    let released = CancellationToken::new();

    let proxy = Proxy::new(&config)?;
    let launcher = Launcher::new(&config, working_dir.clone(), proxy.clone(), users.clone())?;
    let requests = Arc::new(RequestLog::default());
    let supervisor = Supervisor::new(
        launcher,
        reaper.clone(),
        cgroup.clone(),
        activity.clone(),
        requests.clone(),
    );
    let startup = Startup::new(&config, supervisor.clone());
    let services = Services { activity: activity.clone(), proxy: proxy.clone() };
    let Ok(parent) = Parent::join(&config, proxy.clone(), users.clone()).await else {
        return Ok(exit_code::PARENT_STOPPED);
    };
    let control = control::Service {
        working_dir: working_dir.clone(),
        adopted: config.adopted,
        clock: clock.clone(),
        cgroup: cgroup.clone(),
        users: users.clone(),
        proxy,
        supervisor: supervisor.clone(),
        startup: startup.clone(),
        requests: requests.clone(),
        released: released.clone(),
        handover: Default::default(),
    };
    let processes = process::Service::new(supervisor, startup.clone(), requests.clone());
    let files = files::Service::new(working_dir, requests, users);
    let router = Router::new(control, processes, files, activity.clone());
    tokio::spawn(trim_memory_when_quiet(activity.clone()));

    let parent_stopped = async {
        parent?.follow(&activity).await;
        Some(exit_code::PARENT_STOPPED)
    };
    let code = tokio::select! {
        Some(code) = parent_stopped => Ok(code),
        code = signals::wait_for_stop(&reaper, stops) => code,
        () = idle::wait(&config, &clock, &activity, &cgroup) => Ok(exit_code::IDLE),
        served = link::serve(&config, listener, router, services, released.clone()) => {
            served.map(|()| exit_code::REQUESTED)
        }
    };
    // No new call may take the sandbox for running while its entrypoint stops.
    released.cancel();
    tokio::select! {
        biased;
        () = startup.stop() => {}
        () = async { while signals::wait_for_stop(&reaper, stops).await.is_ok() {} } => {}
    }
    code
}

/// Podman gives `/` the mode 0555, which binds even root once it has no capabilities. Where the
/// root is read-only or another user's, this fails and nothing changes.
fn let_owner_write_root() {
    const OWNER_WRITE: u32 = 0o200;
    let mode = fs::metadata("/").map(|root| root.permissions().mode());
    if let Some(mode) = mode.ok().filter(|mode| mode & OWNER_WRITE == 0) {
        let _ = fs::set_permissions("/", Permissions::from_mode(mode | OWNER_WRITE));
    }
}

/// sudo would drop the proxy's variables, and warn on each use that it cannot reach the host's
/// audit log. The file is written even without sudo, which may be installed later.
fn configure_sudo() -> io::Result<()> {
    let settings = format!(
        "Defaults !log_allowed\nDefaults env_keep += \"http_proxy https_proxy no_proxy HTTP_PROXY \
         HTTPS_PROXY NO_PROXY DEBIAN_FRONTEND {}\"\n",
        TRUST_VARIABLES.join(" ")
    );
    fs::create_dir_all("/etc/sudoers.d")?;
    let mut options = fs::File::options();
    let mut file =
        options.write(true).create_new(true).mode(0o440).open("/etc/sudoers.d/00-sandgate")?;
    file.write_all(settings.as_bytes())
}

fn working_dir(config: &GuestConfig, users: &Users) -> io::Result<PathBuf> {
    if config.working_dir.is_empty() {
        return env::current_dir();
    }
    // If this fails, each command says why it cannot enter the directory.
    let _ = crate::working_dir::restore(config.working_dir.as_ref(), users);
    Ok(PathBuf::from(&config.working_dir))
}

async fn trim_memory_when_quiet(activity: Activity) {
    loop {
        activity.next_change().await;
        activity.quiet_for(TRIM_AFTER).await;
        sys::trim_allocator();
    }
}
