//! A command's variables, in layers: defaults, the image's, the proxy's, the spec's, the call's.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, CString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, access},
    thread::{CapabilitySet, capabilities, sched_getaffinity},
};
use sandgate_proto::guest::{CONFIG_VARIABLE, UNLISTED_USER_NAME};

use crate::users::{Account, User};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Each name's `NAME=value`, ready for `execve`.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<Vec<u8>, CString>);

/// What every command's environment is made from.
pub struct Sources {
    pub spec: BTreeMap<String, String>,
    pub working_dir: PathBuf,
    /// The sandbox's limit, or 0 for none.
    pub cpus: f64,
    pub can_switch_users: bool,
}

impl Environment {
    pub fn for_user(sources: &Sources, user: &User) -> Self {
        let own = Account::own();
        let account = user.account().unwrap_or(&own);
        let mut environment = Self::defaults(sources, account);
        for (name, value) in env::vars_os().filter(|(name, _)| name != CONFIG_VARIABLE) {
            // A pod can only blank the API server's variables, which the kubelet always sets.
            if !(value.is_empty() && name.as_encoded_bytes().starts_with(b"KUBERNETES_")) {
                environment.set(name.into_vec(), value.into_vec());
            }
        }
        // The engine set HOME for the guest's user, and to `/` if the image does not know that user.
        let engines_home = own.home.as_deref().filter(|_| user.account().is_some());
        let given = environment.get("HOME").unwrap_or_default();
        if matches!(given, b"" | b"/") || Some(given) == engines_home.map(str::as_bytes) {
            let listed = account.home.as_deref().map(Path::new);
            let home = user.act(|| writable_home(listed)).ok().flatten();
            environment.set("HOME", home.unwrap_or(&sources.working_dir).as_os_str().as_bytes());
        }
        environment.extend(&sources.spec);
        environment
    }

    fn defaults(sources: &Sources, account: &Account) -> Self {
        let mut defaults = Self::default();
        defaults.set("PATH", DEFAULT_PATH);
        let user = account.name.as_deref().unwrap_or(UNLISTED_USER_NAME);
        defaults.set("USER", user);
        defaults.set("LOGNAME", user);
        // git refuses to commit with no address. Its own configuration overrides this one.
        defaults.set("EMAIL", format!("{user}@sandbox.invalid"));
        // Output that Python holds in its buffer would be lost at a timeout.
        defaults.set("PYTHONUNBUFFERED", "1");
        // As root, tar gives files to the archive's owners, and fails if it may not.
        let may_chown =
            capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::CHOWN));
        if account.uid == 0 && !may_chown {
            defaults.set("TAR_OPTIONS", "--no-same-owner");
        }
        // Programs count the host's CPUs, and would start more threads than the limit can run.
        let threads = sources.cpus.ceil() as u32;
        if (1..sched_getaffinity(None).map_or(0, |cpus| cpus.count())).contains(&threads) {
            for name in ["OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT"] {
                defaults.set(name, threads.to_string());
            }
        }
        if sources.can_switch_users {
            defaults.set("DEBIAN_FRONTEND", "noninteractive");
            // git refuses another user's repository, whose hooks it would run. Only root has the
            // rights to work there anyway, and other users keep the check.
            if account.uid == 0 {
                defaults.set("GIT_CONFIG_COUNT", "1");
                defaults.set("GIT_CONFIG_KEY_0", "safe.directory");
                defaults.set("GIT_CONFIG_VALUE_0", "*");
            }
        }
        defaults
    }

    /// Where `execve` should look for a program, in order.
    pub fn candidates(&self, name: &str) -> Vec<CString> {
        let directories = self.get("PATH").unwrap_or_default().split(|byte| *byte == b':');
        let paths: Vec<_> = match name.is_empty() || name.contains('/') {
            true => vec![name.into()],
            false => directories
                .map(|directory| if directory.is_empty() { b"." } else { directory })
                .map(|directory| [directory, b"/", name.as_bytes()].concat())
                .collect(),
        };
        paths.into_iter().flat_map(CString::new).collect()
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.candidates(name).iter().any(|path| access(path, Access::EXEC_OK).is_ok())
    }

    pub fn set(&mut self, name: impl Into<Vec<u8>>, value: impl AsRef<[u8]>) {
        let name = name.into();
        // Every layer's source has already refused NUL bytes.
        if let Ok(entry) = CString::new([&name[..], b"=", value.as_ref()].concat()) {
            self.0.insert(name, entry);
        }
    }

    pub fn extend(&mut self, layer: &BTreeMap<String, String>) {
        for (name, value) in layer {
            self.set(name.as_str(), value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        Some(&self.0.get(name.as_bytes())?.as_bytes()[name.len() + 1..])
    }

    pub fn entries(&self) -> Vec<&CStr> {
        self.0.values().map(CString::as_c_str).collect()
    }
}

/// The user's own directory if it can be written, else one in which tools can keep their files.
fn writable_home(listed: Option<&Path>) -> Option<&Path> {
    listed
        .into_iter()
        .chain([Path::new("/tmp")])
        .find(|home| access(*home, Access::WRITE_OK).is_ok())
}
