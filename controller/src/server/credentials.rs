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
    /// With the built-in CA, this also writes the clients' certificates.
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
        let clients = clients(folders, state, &reach)?;

        let loopback = [
            Host::Name("localhost".to_owned()),
            Host::Ip(Ipv4Addr::LOCALHOST.into()),
            Host::Ip(Ipv6Addr::LOCALHOST.into()),
        ];
        let listen =
            Some(reach.listen).filter(|host| !matches!(host, Host::Ip(ip) if ip.is_unspecified()));
        let dialled = clients.iter().map(|client| client.endpoint.host.clone());
        for host in loopback.into_iter().chain(listen).chain(dialled) {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }

        let now = SystemTime::now();
        let authority = Authority::open(state.path(), now)?;
        let trust = authority.trust(&hosts, validity, now)?;
        let mut due = validity.due(trust.expires_at());
        for client in &clients {
            due = due.min(client.folder.keep(&authority, validity, now)?);
        }
        Ok((Self::BuiltIn(Box::new(BuiltIn { authority, hosts, validity, clients, due })), trust))
    }

    pub fn write_client_configs(&self) -> Result<(), pki::Error> {
        let Self::BuiltIn(built_in) = self else { return Ok(()) };
        let write = |client: &Client| client.folder.write_config(&client.config, &client.endpoint);
        built_in.clients.iter().try_for_each(write)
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

/// One whose certificate the controller keeps renewed.
struct Client {
    folder: ClientFolder,
    config: PathBuf,
    endpoint: Address,
}

/// The administrator, and those that the config names.
fn clients(
    folders: Vec<config::Folder>,
    state: &StateDir,
    reach: &Reach,
) -> Result<Vec<Client>, Box<dyn Error>> {
    let (identity, dir) = (Identity::parse(ADMINISTRATOR)?, state.path().join("admin"));
    let mut clients = vec![Client {
        folder: ClientFolder { identity, dir, readers: Readers::Owner },
        config: reach.client_config.clone(),
        endpoint: reach.endpoint.clone(),
    }];
    for config::Folder { identity, dir, readable_by, endpoint } in folders {
        // Whoever is given the folder would find the CA's key in it, or another's.
        if clients
            .iter()
            .any(|other| other.folder.dir.starts_with(&dir) || dir.starts_with(&other.folder.dir))
        {
            Err(format!(
                "client_folders: {} overlaps the state directory or another folder; give \
                 {identity} a folder of its own",
                dir.display()
            ))?;
        }
        let folder = ClientFolder { identity, dir, readers: readable_by };
        let endpoint = endpoint.unwrap_or_else(|| reach.endpoint.clone());
        clients.push(Client { config: folder.own_config(), folder, endpoint });
    }
    Ok(clients)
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
    clients: Vec<Client>,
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
        let keep = |client: &Client| {
            client.folder.keep(&self.authority, self.validity, now).unwrap_or_else(retry)
        };
        let others = self.clients.iter().map(keep).chain(authority_due);
        self.due = others.fold(self.validity.due(trust.expires_at()), SystemTime::min);
        Ok(trust)
    }
}
