//! Where the server's certificates come from, and how they stay current.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use super::watched::Watched;
use crate::{
    access::ADMINISTRATOR,
    config::{self, Tls},
    model::Identity,
    pki::{self, Address, Authority, ClientFolder, Host, Pem, Readers, Trust, Validity},
    state_dir::StateDir,
};

/// The wait after a renewal that failed.
const RETRY: Duration = Duration::from_secs(30);

pub enum Credentials {
    BuiltIn(Box<BuiltIn>),
    /// The files of the CA, the certificate and the key.
    Operator(Box<Watched<3>>),
}

/// How clients on this machine find the controller.
pub struct Reach {
    pub listen: Host,
    pub endpoint: Address,
    pub client_config: PathBuf,
}

impl Credentials {
    /// With the built-in CA, this also writes every client's folder and config.
    pub fn open(
        tls: Tls,
        folders: Vec<config::Folder>,
        state: &StateDir,
        reach: Reach,
    ) -> Result<(Self, Trust), Box<dyn Error>> {
        let (mut hosts, validity) = match tls {
            Tls::BuiltIn { san, valid_for } => (san, valid_for),
            Tls::Operator { ca, cert, key } => {
                let files = Watched::new([ca, cert, key]);
                let trust = operator_trust(&files)?;
                return Ok((Self::Operator(Box::new(files)), trust));
            }
        };
        let administrator = ClientFolder {
            identity: Identity::parse(ADMINISTRATOR)?,
            dir: state.path().join("admin"),
            readers: Readers::Owner,
        };
        let mut clients = vec![(administrator, reach.client_config, reach.endpoint.clone())];
        for config::Folder { identity, dir, readable_by, endpoint } in folders {
            if clients
                .iter()
                .any(|(other, config, _)| other.dir == dir || *config == dir.join("client.toml"))
            {
                return Err(format!(
                    "client_folders: {} has another use; give each identity a folder of its own",
                    dir.display()
                )
                .into());
            }
            let folder = ClientFolder { identity, dir, readers: readable_by };
            let config = folder.own_config();
            clients.push((folder, config, endpoint.unwrap_or_else(|| reach.endpoint.clone())));
        }

        let loopback = [
            Host::Name("localhost".to_owned()),
            Host::Ip(Ipv4Addr::LOCALHOST.into()),
            Host::Ip(Ipv6Addr::LOCALHOST.into()),
        ];
        let listen =
            Some(reach.listen).filter(|host| !matches!(host, Host::Ip(ip) if ip.is_unspecified()));
        let dialled = clients.iter().map(|(_, _, endpoint)| endpoint.host.clone());
        for host in loopback.into_iter().chain(listen).chain(dialled) {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }

        let now = SystemTime::now();
        let authority = Authority::open(state.path(), now)?;
        let trust = authority.trust(&hosts, validity, now)?;
        let mut due = validity.due(trust.expires_at());
        let mut folders = Vec::new();
        for (folder, config, endpoint) in clients {
            due = due.min(folder.keep(&authority, validity, now)?);
            folder.write_config(&config, &endpoint)?;
            folders.push(folder);
        }
        Ok((Self::BuiltIn(Box::new(BuiltIn { authority, hosts, validity, folders, due })), trust))
    }

    /// What to serve with from now on, if that has changed. It blocks.
    pub fn refresh(&mut self) -> Option<Result<Trust, Box<dyn Error>>> {
        match self {
            Self::Operator(files) => files.refresh().then(|| operator_trust(files)),
            Self::BuiltIn(built_in) => {
                let now = SystemTime::now();
                (now >= built_in.due).then(|| Ok(built_in.renew(now)?))
            }
        }
    }
}

fn operator_trust(files: &Watched<3>) -> Result<Trust, Box<dyn Error>> {
    let contents = files.contents()?;
    let [ca, cert, key] = [0, 1, 2].map(|n| Pem { path: &files.paths[n], contents: &contents[n] });
    Ok(Trust::new(ca, cert, key, SystemTime::now())?)
}

pub struct BuiltIn {
    authority: Authority,
    hosts: Vec<Host>,
    validity: Validity,
    folders: Vec<ClientFolder>,
    /// When the first of the certificates needs renewal.
    due: SystemTime,
}

impl BuiltIn {
    /// A file that cannot be written holds up neither the others nor the server's certificate.
    fn renew(&mut self, now: SystemTime) -> Result<Trust, pki::Error> {
        let retry = |error: pki::Error| {
            tracing::error!(%error, "certificate not renewed");
            now + RETRY
        };
        self.due = now + RETRY;
        let authority_due = self.authority.renew(now).err().map(retry);
        let trust = self.authority.trust(&self.hosts, self.validity, now)?;
        let keep = |folder: &ClientFolder| {
            folder.keep(&self.authority, self.validity, now).unwrap_or_else(retry)
        };
        let others = self.folders.iter().map(keep).chain(authority_due);
        self.due = others.fold(self.validity.due(trust.expires_at()), SystemTime::min);
        Ok(trust)
    }
}
