//! How a call's requests are encoded. The handlers take only gRPC.

use bytes::Bytes;
use prost::Message;
use sandgate_proto::Failure;
use tonic::{Streaming, body::Body, codec::BufferSettings};
use tonic_prost::ProstDecoder;

/// Neither method is called before the call has been authorized or refused.
pub trait Protocol: Send + 'static {
    /// Translates the body of an authorized call. A failure ends the call, and is audited.
    fn into_grpc(self, body: Body) -> Result<Body, Failure>;

    /// Reads the sandbox's id from a refused call's first request, for the audit line.
    fn read_sandbox_id(
        self,
        body: Body,
        max_bytes: usize,
    ) -> impl Future<Output = Option<String>> + Send;
}

pub struct Grpc;

impl Protocol for Grpc {
    fn into_grpc(self, body: Body) -> Result<Body, Failure> {
        Ok(body)
    }

    async fn read_sandbox_id(self, body: Body, max_bytes: usize) -> Option<String> {
        let decoder = ProstDecoder::<AnyRequest>::new(BufferSettings::default());
        let mut requests = Streaming::new_request(decoder, body, None, Some(max_bytes));
        Some(requests.message().await.ok()??.sandbox_id)
    }
}

/// Every request that names a sandbox has the id in field 1. Decoding skips the other fields.
#[derive(Message)]
struct AnyRequest {
    #[prost(string, tag = "1")]
    sandbox_id: String,
}

/// The sandbox that a request in protobuf names.
pub fn sandbox_id_in(request: Bytes) -> Option<String> {
    Some(AnyRequest::decode(request).ok()?.sandbox_id)
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body::Frame;
    use http_body_util::StreamBody;
    use proptest::prelude::*;
    use sandgate_proto::v1::StatRequest;
    use tonic::Status;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_sandbox_is_named_however_its_request_is_split_into_frames(
            id in "[a-z0-9é]{0,100}",
            frame_bytes in 1..200usize,
        ) {
            let request =
                StatRequest { sandbox_id: id.clone(), path: "/a".into(), ..Default::default() };
            let length = (request.encoded_len() as u32).to_be_bytes();
            let wire = [&[0], &length[..], &request.encode_to_vec()].concat();
            let frame = |data| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(data)));
            let frames: Vec<_> = wire.chunks(frame_bytes).map(frame).collect();
            let body = Body::new(StreamBody::new(stream::iter(frames)));

            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            let named = runtime.unwrap().block_on(Grpc.read_sandbox_id(body, 1000));
            prop_assert_eq!(named, Some(id));
        }
    }
}
