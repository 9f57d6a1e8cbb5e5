//! Protobuf with a limit on a message's items. An item of two bytes on the wire can take two
//! hundred in memory, so a limit on bytes alone would not bound what a peer can make us allocate.

use std::marker::PhantomData;

use bytes::Buf;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::{Failure, limits::MAX_MESSAGE_ITEMS, v1::ErrorReason};

pub struct Bounded<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for Bounded<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> Codec for Bounded<Sent, Received>
where
    Sent: Message + 'static,
    Received: Message + Default + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Sent, Received>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent, Received: Message + Default> Decoder for Bounded<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        // tonic holds a whole message in one chunk.
        if has_too_many_items(buffer.chunk()) {
            let message = format!(
                "a message may have at most {MAX_MESSAGE_ITEMS} items, such as paths, arguments or \
                 parts. Send them in several."
            );
            return Err(Failure::new(ErrorReason::LimitExceeded, message).into());
        }
        Received::decode(buffer).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// Malformed bytes end the count, and are left for the decoder to report.
fn has_too_many_items(mut message: &[u8]) -> bool {
    let could_have = message.len() > 2 * MAX_MESSAGE_ITEMS;
    let mut skip_one = || {
        let (number, wire_type) = decode_key(&mut message)?;
        skip_field(wire_type, number, &mut message, DecodeContext::default())
    };
    could_have && (0..=MAX_MESSAGE_ITEMS).all(|_| skip_one().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{EntryPart, GetFilesRequest, GetFilesResponse};

    #[test]
    fn items_count_and_bytes_do_not() {
        let paths = |count, path: &str| {
            GetFilesRequest { paths: vec![path.into(); count], ..Default::default() }
                .encode_to_vec()
        };
        assert!(!has_too_many_items(&paths(MAX_MESSAGE_ITEMS, "a")));
        assert!(has_too_many_items(&paths(MAX_MESSAGE_ITEMS + 1, "")));

        let part =
            EntryPart { data: paths(MAX_MESSAGE_ITEMS + 1, "").into(), ..Default::default() };
        assert!(!has_too_many_items(&GetFilesResponse { parts: vec![part] }.encode_to_vec()));
    }
}
