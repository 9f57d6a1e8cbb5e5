//! A listening socket.

use std::{io, net::SocketAddr, time::Duration};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::TaskTracker;

use crate::pki::Address;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; choose another address with {setting}")]
pub struct Error {
    address: Address,
    setting: &'static str,
    source: io::Error,
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `setting` is the flag or config key that sets `address`, for the error message.
    pub async fn bind(address: &Address, setting: &'static str) -> Result<Self, Error> {
        let failed = |source| Error { address: address.clone(), setting, source };
        let socket = TcpListener::bind(address.to_string()).await.map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket })
    }

    /// Accepts connections until it is dropped, and spawns `serve` on `tasks` for each.
    pub async fn run<F>(self, tasks: TaskTracker, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            match self.socket.accept().await {
                Ok((socket, address)) => drop(tasks.spawn(serve(socket, address))),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Out of descriptors or memory. An immediate retry would fail too.
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}
