use sandgate_proto::v1::{self, history_server::History};
use tonic::{Request, Response};

use super::{Handlers, Reply};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl History for Handlers {
    async fn list_history(
        &self,
        request: Request<v1::ListHistoryRequest>,
    ) -> Reply<v1::ListHistoryResponse> {
        let (permit, request) = Permit::<verb::History>::claim(request)?;
        Ok(Response::new(permit.list(request).await?))
    }
}
