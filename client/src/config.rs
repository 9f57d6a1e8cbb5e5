//! `client.toml`: where the controller is, and the certificate to connect with.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use http::uri::Authority;
use serde::Deserialize;

use crate::{Error, Result, limits::MAX_CONFIG_FILE_BYTES};

const VERSION: u32 = 1;

/// What a client needs to reach one controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// `HOST:PORT`
    pub endpoint: String,
    /// The name that the controller's certificate must hold.
    pub server_name: String,
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    endpoint: String,
    server_name: Option<String>,
    ca: PathBuf,
    cert: PathBuf,
    key: PathBuf,
}

/// Read first, so that a later format is refused for its version and not for a new key.
#[derive(Deserialize)]
struct VersionOnly {
    version: Option<u32>,
}

impl Config {
    /// The file that `SANDGATE_CONFIG` names, else `client.toml` in the default state directory.
    pub fn default_path() -> PathBuf {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        variable("SANDGATE_CONFIG").unwrap_or_else(|| {
            variable("XDG_STATE_HOME")
                .filter(|path| path.is_absolute())
                .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/state"))
                .join("sandgate/client.toml")
        })
    }

    /// Reads a `client.toml`. Its paths are relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = &expand_home(path.as_ref());
        let config_error = |problem| Error::Config { path: path.to_owned(), problem };
        let text = read_text(path).map_err(|error| {
            config_error(format!(
                "{error}. `sandgate-controller serve` writes a client.toml when it starts; set \
                 SANDGATE_CONFIG to use another"
            ))
        })?;
        // The certificates are read again later, maybe from another working directory.
        // Links stay unresolved, since Kubernetes renews a mounted secret by replacing a link.
        let resolved = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self::parse(&text, resolved.parent().unwrap_or(&resolved)).map_err(config_error)
    }

    fn parse(text: &str, directory: &Path) -> Result<Self, String> {
        let with_line = |error: toml::de::Error| match error.span().filter(|span| span.end > 0) {
            Some(span) => {
                let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
                format!("line {}: {}", line + 1, error.message())
            }
            None => error.message().to_owned(),
        };
        let version = toml::from_str::<VersionOnly>(text).map_err(with_line)?.version;
        if let Some(version) = version.filter(|&version| version != VERSION) {
            return Err(format!(
                "it has version {version}, and this client reads version {VERSION}; upgrade the \
                 client"
            ));
        }
        let file: ConfigFile = toml::from_str(text).map_err(with_line)?;
        let authority = parse_endpoint(&file.endpoint)?;
        let host = authority.host().trim_matches(['[', ']']);
        Ok(Self {
            endpoint: authority.to_string(),
            server_name: file.server_name.unwrap_or_else(|| host.to_owned()),
            ca: directory.join(expand_home(&file.ca)),
            cert: directory.join(expand_home(&file.cert)),
            key: directory.join(expand_home(&file.key)),
        })
    }
}

fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        // The first release made a folder named `~`, which the controller still uses.
        (Ok(rest), Some(home)) if !path.exists() => home.join(rest),
        _ => path.to_owned(),
    }
}

fn parse_endpoint(text: &str) -> Result<Authority, String> {
    let text = text.trim();
    let address = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
        Some((scheme, _)) => {
            return Err(format!(
                "endpoint: the controller speaks only TLS; drop {scheme}:// and write HOST:PORT"
            ));
        }
        None => text,
    };
    let authority = address.trim_end_matches('/').parse::<Authority>().ok();
    authority
        .filter(|authority| authority.port_u16().is_some_and(|port| port != 0))
        .filter(|authority| !authority.host().is_empty() && !address.contains('@'))
        .ok_or_else(|| format!("endpoint: {text:?} is not HOST:PORT, such as \"127.0.0.1:7464\""))
}

/// Reads a small text file, without the byte order mark that an editor may have added.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_CONFIG_FILE_BYTES + 1).read_to_string(&mut text)?;
    if text.len() as u64 > MAX_CONFIG_FILE_BYTES {
        return Err(io::Error::other(format!("it has more than {MAX_CONFIG_FILE_BYTES} bytes")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILES: &str = "ca = 'ca.pem'\ncert = 'me/cert.pem'\nkey = '/keys/key.pem'\n";

    fn parse(head: &str) -> Result<Config, String> {
        Config::parse(&format!("{head}\n{FILES}"), Path::new("/state"))
    }

    #[test]
    fn paths_are_relative_to_the_file() {
        let config = parse("endpoint = 'gate.example:7464'").unwrap();
        assert_eq!(config.cert, Path::new("/state/me/cert.pem"));
        assert_eq!(config.key, Path::new("/keys/key.pem"));
        assert_eq!(config.server_name, "gate.example");
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("client.toml");
        let text = format!("\u{feff}version = 1\n\nendpoint = 'HTTPS://[::1]:1/'\n{FILES}");
        std::fs::write(&path, text.replace('\n', "\r\n")).unwrap();
        let config = Config::load(&path).unwrap();
        assert_eq!((config.endpoint.as_str(), config.server_name.as_str()), ("[::1]:1", "::1"));
    }

    #[test]
    fn faults_are_named() {
        for (head, words) in [
            ("endpoint = 'http://a:1'", "only TLS"),
            ("endpoint = 'a'", "HOST:PORT"),
            ("endpoint = 'a:99999'", "HOST:PORT"),
            ("endpoint = 'me@a:1'", "HOST:PORT"),
            ("endpoint = 'a:1'\ncrt = 'x'", "line 2: unknown field `crt`"),
            ("version = 2\nnew_key = 1", "upgrade"),
            ("", "missing field `endpoint`"),
        ] {
            let problem = parse(head).unwrap_err();
            assert!(problem.contains(words), "{head}: {problem}");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(Config::load("/dev/zero").unwrap_err().to_string().contains("more than"));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_an_accepted_endpoint_parses_to_itself(text in "(https://)?[a-c0-9.:@/\\[\\] é]{0,8}(:[0-9]{1,5})?") {
            if let Ok(authority) = parse_endpoint(&text) {
                prop_assert_eq!(parse_endpoint(authority.as_str()), Ok(authority));
            }
        }

        #[test]
        fn prop_any_text_gives_a_config_or_a_reason(text in "(endpoint|ca|version|=|'|\"|\n|\\PC){0,20}") {
            prop_assert!(parse(&text).err().is_none_or(|problem| !problem.is_empty()));
        }
    }
}
