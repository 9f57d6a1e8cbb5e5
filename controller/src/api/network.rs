use sandgate_proto::v1::{ForwardPortRequest, ForwardPortResponse, network_server::Network};
use tonic::{Request, Response, Streaming};

use super::{
    Handlers, Replies, Reply,
    limits::FAST_CALL_TIMEOUT,
    relay::{PortRules, Relay, first_request},
};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Network for Handlers {
    type ForwardPortStream = Replies<ForwardPortResponse>;

    async fn forward_port(
        &self,
        request: Request<Streaming<ForwardPortRequest>>,
    ) -> Reply<Self::ForwardPortStream> {
        let (permit, mut rest) = Permit::<verb::Forward>::claim(request)?;
        let first = first_request(&mut rest).await?;
        let mut relay =
            Relay::for_new_work(&permit, &first.sandbox_id, "").await?.long_lived().await;
        let requests = relay.forward_requests(first, rest);
        let data = relay.call(FAST_CALL_TIMEOUT, relay.network().forward_port(requests)).await?;
        Ok(Response::new(relay.stream(data, PortRules::default())))
    }
}
