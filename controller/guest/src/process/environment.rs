//! A command's variables, in layers: defaults, the image's, the proxy's, the spec's, the call's.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, CString, OsString},
    fs,
    net::SocketAddr,
    os::unix::ffi::OsStringExt,
    path::Path,
};

use rustix::fs::{Access, access};
use sandgate_proto::guest::CONFIG_VARIABLE;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOOPBACK_NAMES: &str = "localhost,127.0.0.1,::1";

/// Each name's `NAME=value`, ready for `execve`.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<Vec<u8>, CString>);

impl Environment {
    pub fn of_sandbox(
        spec: &BTreeMap<String, String>,
        working_dir: &Path,
        proxy: Option<SocketAddr>,
    ) -> Self {
        let mut environment = Self::default();
        environment.set("PATH", DEFAULT_PATH);
        for (name, value) in env::vars_os().filter(|(name, _)| name != CONFIG_VARIABLE) {
            // A pod can only blank the API server's variables, which the kubelet always sets.
            if !(value.is_empty() && name.as_encoded_bytes().starts_with(b"KUBERNETES_")) {
                environment.set(name.into_vec(), value.into_vec());
            }
        }
        // An engine gives a user that the image does not know `/`, where it cannot write.
        if matches!(environment.get("HOME"), None | Some(b"" | b"/")) {
            environment.set("HOME", home(working_dir).into_vec());
        }
        if let Some(address) = proxy {
            let url = format!("http://{address}");
            for (name, value) in
                [("http_proxy", &*url), ("https_proxy", &*url), ("no_proxy", LOOPBACK_NAMES)]
            {
                environment.set(name, value);
                environment.set(name.to_uppercase(), value);
            }
        }
        environment.extend(spec);
        environment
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

/// The user's own directory if it has one, else one in which tools can keep their files.
fn home(working_dir: &Path) -> OsString {
    let uid = rustix::process::getuid().as_raw().to_string();
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let listed = users.lines().find_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        (fields.get(2) == Some(&&*uid)).then(|| fields.get(5).map(|home| Path::new(*home)))?
    });
    let mut candidates = listed.into_iter().chain([Path::new("/tmp")]);
    candidates.find(|home| access(*home, Access::WRITE_OK).is_ok()).unwrap_or(working_dir).into()
}
