//! ForwardPort.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, ForwardPortRequest, ForwardPortResponse, network_server::Network},
};
use tokio::{net::TcpStream, time::timeout};
use tonic::{Request, Response, Result, Streaming};

use super::tunnel;
use crate::limits::PORT_CONNECT_TIMEOUT;

pub struct Service;

#[tonic::async_trait]
impl Network for Service {
    type ForwardPortStream = BoxStream<'static, Result<ForwardPortResponse>>;

    async fn forward_port(
        &self,
        request: Request<Streaming<ForwardPortRequest>>,
    ) -> Result<Response<Self::ForwardPortStream>> {
        let mut requests = request.into_inner();
        let first = requests.message().await?.unwrap_or_default();
        let Ok(port @ 1..) = u16::try_from(first.port) else {
            return Err(Failure::invalid("port", "must be from 1 to 65535").into());
        };
        let connection = connect(port).await.map_err(|error| {
            let message = format!(
                "nothing in the sandbox accepts connections on port {port}: {error}. Start the \
                 server first, on localhost or on all addresses"
            );
            Failure::new(ErrorReason::PortUnreachable, message)
        })?;
        let incoming = stream::iter([Ok(first)]).chain(requests).map_ok(|request| request.data);
        let responses = tunnel::carry(connection, incoming)
            .map_ok(|data| ForwardPortResponse { eof: data.is_empty(), data });
        let opened = stream::iter([Ok(ForwardPortResponse::default())]);
        Ok(Response::new(opened.chain(responses).boxed()))
    }
}

/// A server that binds `localhost` may have got either address.
pub(super) async fn connect(port: u16) -> io::Result<TcpStream> {
    let either = async {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.map_err(|_| error),
            connected => connected,
        }
    };
    timeout(PORT_CONNECT_TIMEOUT, either).await?
}
