//! `sandgate-controller issue`.

use std::{
    error::Error,
    io::{self, Write},
    path::PathBuf,
    time::SystemTime,
};

use crate::{
    access::ADMINISTRATOR,
    model::Identity,
    pki::{self, Address, Authority, ClientFolder, Host, Readers, Validity},
    state_dir::StateDir,
};

const EXAMPLES: &str = "\
Examples:
  sandgate-controller issue ci --out ./ci
      Then: SANDGATE_CONFIG=./ci/client.toml sandgate ls
  sandgate-controller issue laptop --out ./laptop --endpoint gate.example:7464
      A folder to copy to another machine. Serve with --san gate.example.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Issue {
    /// The identity, as the policy names it: a plain name, or a URI such as a SPIFFE id
    #[arg(value_parser = Identity::parse)]
    name: Identity,
    /// The folder for client.toml, ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR", value_parser = super::path())]
    out: PathBuf,
    /// Where the client reaches the controller [default: where it last listened]
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint)]
    endpoint: Option<Address>,
    /// The controller's state directory [default: $XDG_STATE_HOME/sandgate, else
    /// ~/.local/state/sandgate]
    #[arg(long, value_name = "DIR", value_parser = super::path())]
    state_dir: Option<PathBuf>,
    /// How long the certificate is valid, at most 3years
    #[arg(long, value_name = "DURATION", default_value = "1year")]
    valid_for: Validity,
    /// Confirm the name `admin`, which may do everything
    #[arg(long)]
    administrator: bool,
}

impl Issue {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        match (self.name.as_str() == ADMINISTRATOR, self.administrator) {
            (true, false) => Err(format!(
                "`{ADMINISTRATOR}` is the administrator, who may mount any host path and so \
                 controls the machine; choose another name, or confirm with --administrator"
            ))?,
            (false, true) => Err(format!(
                "the administrator's name is `{ADMINISTRATOR}`; grant {} its rights in the policy",
                self.name
            ))?,
            _ => {}
        }
        let state = StateDir::open(self.state_dir.as_deref())?;
        if self.out.canonicalize().ok() == state.path().canonicalize().ok() {
            Err("--out is the state directory, which holds the CA's key; choose another folder")?;
        }
        if !Authority::exists_in(state.path()) {
            eprintln!(
                "note: {} had no CA, so one is made. If the controller has another state \
                 directory, name it with --state-dir.",
                state.path().display()
            );
        }
        let now = SystemTime::now();
        let authority = Authority::open(state.path(), now)?;
        let endpoint = (self.endpoint.clone())
            .or_else(|| pki::recorded_endpoint(&state.client_config()))
            .unwrap_or_default();

        let folder = ClientFolder { identity: self.name, dir: self.out, readers: Readers::Owner };
        let replaced_key_id = folder.key_id(now);
        let until =
            humantime::format_rfc3339_seconds(folder.issue(&authority, self.valid_for, now)?);
        folder.write_config(&folder.config_path(), &endpoint)?;

        eprintln!(
            "Issued a certificate for {} at {endpoint}, valid until {until}.",
            folder.identity
        );
        if let Some(key_id) = replaced_key_id {
            eprintln!(
                "Copies of the old certificate work until it expires or is revoked:\n  \
                 sandgate revoke --identity '{}' --key {key_id}",
                folder.identity.as_str().replace('\'', r"'\''")
            );
        }
        if self.endpoint.is_some() && !matches!(endpoint.host, Host::Ip(ip) if ip.is_loopback()) {
            eprintln!("The controller must serve with --san {}.", endpoint.host);
        }
        Ok(writeln!(io::stdout(), "{}", folder.config_path().display())?)
    }
}

fn endpoint(text: &str) -> Result<Address, String> {
    match text.parse()? {
        Address { port: 0, .. } => Err("no client can dial port 0".to_owned()),
        Address { host: Host::Ip(ip), .. } if ip.is_unspecified() => {
            Err(format!("no client can dial {ip}; give the controller's name or address"))
        }
        address => Ok(address),
    }
}
