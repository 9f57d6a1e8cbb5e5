//! Turns a command into a running process.

use std::{
    borrow::Cow,
    ffi::{CString, OsStr},
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use rustix::{
    io::Errno,
    process::{Pid, Resource, Rlimit, getrlimit, setrlimit},
};
use sandgate_proto::{Failure, guest::GuestConfig, v1::ErrorReason};

use super::{
    command::{Command, CommandLine, OutputMode},
    environment::{Environment, Sources},
    shell::{Invocation, Shell},
    stdio::CommandEnds,
};
use crate::{
    network::Proxy,
    sys::{self, Program, SpawnError},
    users::{User, Users},
    working_dir,
};

pub struct Launcher {
    pub working_dir: PathBuf,
    pub users: Arc<Users>,
    shell: Shell,
    sources: Sources,
    proxy: Arc<Proxy>,
    /// For the guest's own user.
    environment: Environment,
    null: File,
    /// As it was before the guest raised its own.
    descriptor_limit: Rlimit,
}

pub enum Launched {
    Running(Pid),
    /// As a shell would report it.
    NotRun {
        code: i32,
        message: String,
    },
}

impl Launcher {
    pub fn new(
        config: &GuestConfig,
        working_dir: PathBuf,
        proxy: Arc<Proxy>,
        users: Arc<Users>,
    ) -> io::Result<Self> {
        let descriptor_limit = getrlimit(Resource::Nofile);
        let raised = Rlimit { current: descriptor_limit.maximum, ..descriptor_limit };
        let _ = setrlimit(Resource::Nofile, raised);
        let sources = Sources {
            spec: config.env.clone(),
            working_dir: working_dir.clone(),
            cpus: config.cpus,
            can_switch_users: config.switch_users,
        };
        Ok(Self {
            shell: Shell::new(config),
            environment: Environment::for_user(&sources, &User::default()),
            sources,
            proxy,
            users,
            null: File::options().read(true).write(true).open("/dev/null")?,
            working_dir,
            descriptor_limit,
        })
    }

    pub fn has_bash(&self) -> bool {
        self.environment.has_program("bash")
    }

    /// `tag` becomes the process's `RLIMIT_RSS`, and so marks all its descendants: see `tree.rs`.
    /// `extra` becomes its descriptor 3.
    pub fn launch(
        &self,
        command: &Command,
        ends: &CommandEnds,
        extra: Option<BorrowedFd<'_>>,
        user: &User,
        tag: u64,
    ) -> Result<Launched, Failure> {
        let mut environment = self.environment_of(command, user);
        let Invocation { argv, variable, script } = match &command.line {
            CommandLine::Argv(argv) => Invocation { argv: argv.clone(), ..Default::default() },
            CommandLine::Shell(text) => {
                self.shell.invoke(text, command.prefer_bash, &environment).map_err(cannot_start)?
            }
            CommandLine::Cell(_) => unreachable!("a cell runs in its context's interpreter"),
        };
        if let Some((name, value)) = variable {
            environment.to_mut().set(name, value);
        }
        let cwd = self.cwd_of(command);
        let mut descriptors = vec![ends.stdin.as_ref().map_or(self.null.as_fd(), AsFd::as_fd)];
        descriptors.extend(ends.outputs());
        descriptors.extend(script.as_ref().map(AsFd::as_fd).or(extra));
        let own_files = descriptors.iter().filter(|file| file.as_raw_fd() != self.null.as_raw_fd());
        own_files.for_each(|file| user.give(file));

        let name = argv[0].clone();
        let program = Program {
            paths: &environment.candidates(&name),
            argv: &argv.into_iter().map(c_string).collect::<Vec<_>>(),
            env: &environment.entries(),
            cwd: &c_string(cwd.clone().into_os_string().into_vec()),
            descriptors: &descriptors,
            terminal: matches!(command.output_mode, OutputMode::Terminal(_)),
            limits: &[
                (Resource::Rss, Rlimit { current: Some(tag), maximum: Some(tag) }),
                (Resource::Nofile, self.descriptor_limit),
            ],
            account: user.account(),
        };
        let mut outcome = sys::spawn(&program);
        // A command that removed the working directory must not make all later ones fail.
        if matches!(outcome, Err(SpawnError::Directory(Errno::NOENT)))
            && cwd == self.working_dir
            && working_dir::restore(&cwd, &self.users).is_ok()
        {
            outcome = sys::spawn(&program);
        }
        match outcome {
            Ok(spawned) => {
                if !spawned.oom_score_raised {
                    offer_to_oom_killer(spawned.pid.as_raw_pid());
                }
                Ok(Launched::Running(spawned.pid))
            }
            Err(error) => explain(error, &command.line, &name, &cwd),
        }
    }

    /// Whether `launch` would find a program of this name.
    pub fn finds(&self, program: &str, command: &Command, user: &User) -> bool {
        let (cwd, environment) = (self.cwd_of(command), self.environment_of(command, user));
        let mut paths = environment.candidates(program).into_iter();
        paths.any(|path| cwd.join(OsStr::from_bytes(path.as_bytes())).is_file())
    }

    fn cwd_of(&self, command: &Command) -> PathBuf {
        match command.cwd.as_str() {
            "" => self.working_dir.clone(),
            cwd => self.working_dir.join(cwd),
        }
    }

    fn environment_of(&self, command: &Command, user: &User) -> Cow<'_, Environment> {
        let mut environment = match user.account() {
            Some(_) => Cow::Owned(Environment::for_user(&self.sources, user)),
            None => Cow::Borrowed(&self.environment),
        };
        // An update may have changed these since the last command.
        for (name, value) in self.proxy.variables() {
            if !self.sources.spec.contains_key(&name) {
                environment.to_mut().set(name, value);
            }
        }
        if matches!(command.output_mode, OutputMode::Terminal(_))
            && environment.get("TERM").is_none()
        {
            environment.to_mut().set("TERM", "xterm");
        }
        if !command.env.is_empty() {
            environment.to_mut().extend(&command.env);
        }
        environment
    }
}

/// Requests and specs with a NUL byte were refused before.
fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Makes a process, and any child that it already has, the OOM killer's choice before the guest.
fn offer_to_oom_killer(pid: i32) {
    // `spawn` returns during the exec, and until its end the file belongs to root.
    const ATTEMPTS: usize = 50;
    for _ in 0..ATTEMPTS {
        match fs::write(format!("/proc/{pid}/oom_score_adj"), "1000") {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => thread::yield_now(),
            _ => break,
        }
    }
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    children.unwrap_or_default().split(' ').flat_map(str::parse).for_each(offer_to_oom_killer);
}

fn explain(
    error: SpawnError,
    line: &CommandLine,
    name: &str,
    cwd: &Path,
) -> Result<Launched, Failure> {
    match error {
        SpawnError::Exec(Errno::NOENT) => {
            let message = match line {
                CommandLine::Shell(_) => format!(
                    "{name}: shell not found; give the command as argv, or set the spec's `shell`\n"
                ),
                _ => format!("{name}: command not found\n"),
            };
            Ok(Launched::NotRun { code: 127, message })
        }
        SpawnError::Exec(Errno::TOOBIG) => Err(Failure::new(
            ErrorReason::LimitExceeded,
            "argv and env are more than Linux takes (128 KiB each, and usually 2 MiB in all); \
             pass large data through stdin or a file",
        )),
        SpawnError::Exec(errno) => {
            let message = format!("{name}: cannot be run: {errno}\n");
            Ok(Launched::NotRun { code: 126, message })
        }
        SpawnError::Directory(errno) => Err(Failure::new(
            ErrorReason::SpawnFailed,
            format!("cannot enter {}: {errno}; create it, or set another `cwd`", cwd.display()),
        )
        .with("field", "cwd")),
        SpawnError::Setup(Errno::AGAIN) => Err(Failure::new(
            ErrorReason::SpawnFailed,
            "the sandbox is at its process limit (`pids_limit`); cancel a command, wait for \
             some processes to end, or stop and start the sandbox",
        )),
        SpawnError::Setup(errno) => Err(cannot_start(errno.into())),
    }
}

pub fn cannot_start(error: io::Error) -> Failure {
    Failure::new(ErrorReason::SpawnFailed, format!("the command could not be started: {error}"))
}
