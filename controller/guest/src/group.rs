//! The connection between a service's guest and its parent's, in the network namespace that they
//! share. It keeps them in step even with no controller running. guest.proto has the format.

use std::{
    io,
    os::{linux::net::SocketAddrExt, unix::net},
    sync::Arc,
};

use prost::Message;
use sandgate_proto::guest::{GuestConfig, SharedProxy};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::{activity::Activity, network::Proxy, users::Users};

/// Above the roots that SetProxy can carry.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// A parent's side.
#[derive(Clone)]
pub struct Services {
    pub activity: Activity,
    pub proxy: Arc<Proxy>,
}

impl Services {
    /// Returns when that service has stopped.
    pub async fn serve(&self, mut stream: UnixStream) {
        let (mut reader, mut writer) = stream.split();
        let count_activity = async {
            let mut _busy = None;
            while let Ok(is_busy) = reader.read_u8().await {
                // Even a 0 restarts the idle timer: work may have begun and ended since the last.
                _busy = Some(self.activity.begin()).filter(|_| is_busy == 1);
            }
        };
        let share_proxy = async {
            let mut shared = self.proxy.shared();
            loop {
                let message = shared.borrow_and_update().encode_to_vec();
                writer.write_u32(message.len() as u32).await.ok()?;
                writer.write_all(&message).await.ok()?;
                shared.changed().await.ok()?;
            }
        };
        tokio::select! {
            () = count_activity => {}
            None::<()> = share_proxy => {}
        }
    }
}

/// A service's side.
pub struct Parent {
    stream: UnixStream,
    proxy: Arc<Proxy>,
    users: Arc<Users>,
}

impl Parent {
    /// Returns once commands would get the parent's proxy. None if this sandbox is no service.
    pub async fn join(
        config: &GuestConfig,
        proxy: Arc<Proxy>,
        users: Arc<Users>,
    ) -> io::Result<Option<Self>> {
        if config.parent_socket_name.is_empty() {
            return Ok(None);
        }
        let address = net::SocketAddr::from_abstract_name(&config.parent_socket_name)?;
        let stream = net::UnixStream::connect_addr(&address)?;
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream)?;
        stream.write_all(&config.parent_secret).await?;
        follow_once(&mut stream, &proxy, &users).await?;
        Ok(Some(Self { stream, proxy, users }))
    }

    /// Returns when the parent has stopped.
    pub async fn follow(mut self, activity: &Activity) {
        let (mut reader, mut writer) = self.stream.split();
        let report_activity = activity.report(async |busy| writer.write_u8(busy.into()).await);
        let follow_proxy =
            async { while follow_once(&mut reader, &self.proxy, &self.users).await.is_ok() {} };
        tokio::select! {
            _ = report_activity => {}
            () = follow_proxy => {}
        }
    }
}

async fn follow_once(
    parent: &mut (impl AsyncRead + Unpin),
    proxy: &Proxy,
    users: &Arc<Users>,
) -> io::Result<()> {
    let length = parent.read_u32().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("the parent's message is too large"));
    }
    let mut message = vec![0; length];
    parent.read_exact(&mut message).await?;
    // A service that cannot write the trust bundle must still run.
    let _ = proxy.use_shared(SharedProxy::decode(message.as_slice())?, users.clone()).await;
    Ok(())
}
