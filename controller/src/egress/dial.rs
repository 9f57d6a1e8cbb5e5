//! Resolves a host name, and connects to one of its addresses.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, sync::Semaphore, task, time};

use super::limits::{MAX_ADDRESSES, NEXT_ADDRESS_DELAY};

/// A connection to a host, direct or through the upstream proxy.
pub struct HostStream {
    pub socket: TcpStream,
    /// The host's first bytes, if they were read together with the proxy's response.
    pub already_read: Bytes,
}

impl From<TcpStream> for HostStream {
    fn from(socket: TcpStream) -> Self {
        Self { socket, already_read: Bytes::new() }
    }
}

/// The addresses of a host that needs no resolver: an address, or a name in `localhost`
/// (RFC 6761).
pub fn static_addresses(host: &str) -> Option<Vec<IpAddr>> {
    if let Ok(address) = host.parse() {
        return Some(vec![address]);
    }
    let top = host.trim_end_matches('.').rsplit('.').next()?;
    top.eq_ignore_ascii_case("localhost")
        .then(|| vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
}

/// Holds a permit of each semaphore until the lookup's thread is done, even if the caller gives up.
pub async fn look_up(name: &str, limits: [&Arc<Semaphore>; 3]) -> io::Result<Vec<IpAddr>> {
    let mut held = Vec::new();
    for semaphore in limits {
        held.push(semaphore.clone().acquire_owned().await.map_err(io::Error::other)?);
    }
    let name = name.to_owned();
    task::spawn_blocking(move || {
        let _held = held;
        Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    })
    .await?
}

/// Returns the first connection that opens. An address that does not answer delays the next
/// attempt only briefly.
pub async fn first_to_connect<T, F>(
    addresses: Vec<IpAddr>,
    connect: impl Fn(IpAddr) -> F,
) -> io::Result<(T, IpAddr)>
where
    F: Future<Output = io::Result<T>>,
{
    let mut waiting = alternate_families(addresses).into_iter().take(MAX_ADDRESSES);
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            let attempt = connect(address);
            attempts.push(async move { attempt.await.map(|stream| (stream, address)) });
        }
        match time::timeout(NEXT_ADDRESS_DELAY, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) => return Err(first_error.unwrap_or_else(|| io::Error::other("no address"))),
            Err(_still_waiting) => {}
        }
    }
}

/// Interleaves IPv4 and IPv6, so that a machine with no route for one family soon tries the other.
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::new();
    for address in addresses {
        let count = &mut seen[usize::from(address.is_ipv6())];
        ranked.push((*count, address));
        *count += 1;
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_family_gives_way_to_the_other() {
        let mut addresses = vec![IpAddr::from(Ipv6Addr::LOCALHOST); MAX_ADDRESSES];
        addresses.push(Ipv4Addr::LOCALHOST.into());
        let started = time::Instant::now();
        let connect = |address: IpAddr| async move {
            if address.is_ipv6() { pending().await } else { Ok(()) }
        };
        let ((), address) = first_to_connect(addresses, connect).await.unwrap();
        assert_eq!((address.is_ipv4(), started.elapsed()), (true, NEXT_ADDRESS_DELAY));
    }

    #[tokio::test]
    async fn the_first_error_is_reported_when_all_fail() {
        let connect =
            |address: IpAddr| async move { Err::<(), _>(io::Error::other(address.to_string())) };
        let addresses = static_addresses("app.LOCALHOST.").unwrap();
        assert_eq!(
            first_to_connect(addresses, connect).await.unwrap_err().to_string(),
            "127.0.0.1"
        );
        assert_eq!(static_addresses("localhost.example.org"), None);
    }
}
