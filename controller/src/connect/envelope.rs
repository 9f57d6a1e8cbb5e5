//! Reads a body one message at a time. Connect's streams and gRPC put the same envelope around
//! a message: a byte of flags, and a length of four bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;
use sandgate_proto::{Failure, v1::ErrorReason};
use tonic::{Status, body::Body};

const PREFIX_BYTES: usize = 5;

/// The flags of an ordinary message, and of the message that ends a Connect response.
pub const MESSAGE: u8 = 0;
pub const END_OF_STREAM: u8 = 2;

pub fn wrap(flags: u8, message: &[u8]) -> Bytes {
    let mut envelope = BytesMut::with_capacity(PREFIX_BYTES + message.len());
    envelope.put_u8(flags);
    envelope.put_u32(message.len().try_into().expect("every limit is far below 4 GiB"));
    envelope.put_slice(message);
    envelope.freeze()
}

pub struct Reader {
    body: Body,
    max_message_bytes: usize,
    /// The rest of the last frame.
    unread: Bytes,
    trailers: HeaderMap,
}

impl Reader {
    pub fn new(body: Body, max_message_bytes: usize) -> Self {
        Self { body, max_message_bytes, unread: Bytes::new(), trailers: HeaderMap::new() }
    }

    /// Reads a body that is one message without an envelope.
    pub async fn bare_message(&mut self) -> Result<Bytes, Status> {
        self.check_size(self.body.size_hint().lower())?;
        let message = self.take(self.max_message_bytes + 1).await?;
        self.check_size(message.len() as u64)?;
        Ok(message)
    }

    /// Returns None at the end of the body.
    pub async fn next_message(&mut self) -> Result<Option<Bytes>, Status> {
        let mut prefix = self.take(PREFIX_BYTES).await?;
        if prefix.is_empty() {
            return Ok(None);
        }
        if prefix.len() < PREFIX_BYTES || prefix.get_u8() != MESSAGE {
            let problem = "each message of a stream must be uncompressed, and follow a zero byte \
                           and its length as 4 big-endian bytes";
            return Err(Failure::invalid("request", problem).into());
        }
        let length = prefix.get_u32();
        self.check_size(length.into())?;
        let message = self.take(length as usize).await?;
        if message.len() < length as usize {
            let problem = format!("ends after {} of a message's {length} bytes", message.len());
            return Err(Failure::invalid("request", problem).into());
        }
        Ok(Some(message))
    }

    /// Empty until the body has ended.
    pub fn trailers(&self) -> &HeaderMap {
        &self.trailers
    }

    fn check_size(&self, bytes: u64) -> Result<(), Failure> {
        let limit = self.max_message_bytes;
        if bytes <= limit as u64 {
            return Ok(());
        }
        let message = format!(
            "this request may have at most {limit} bytes as it is sent. Shorten it; large data \
             goes in parts, through PutFiles or WriteStdin."
        );
        Err(Failure::new(ErrorReason::LimitExceeded, message).with("limit_bytes", limit))
    }

    /// Returns fewer than `count` bytes only at the end of the body. Memory grows with the bytes
    /// that arrive, not with the length that was announced.
    async fn take(&mut self, count: usize) -> Result<Bytes, Status> {
        if self.unread.len() >= count {
            return Ok(self.unread.split_to(count));
        }
        let mut taken = BytesMut::new();
        loop {
            taken.put(self.unread.split_to(self.unread.len().min(count - taken.len())));
            if taken.len() == count {
                return Ok(taken.freeze());
            }
            match self.body.frame().await {
                None => return Ok(taken.freeze()),
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => self.unread = data,
                    Err(frame) => self.trailers = frame.into_trailers().unwrap_or_default(),
                },
                // Not `Cancelled`, which tonic would treat as a clean end of the stream.
                Some(Err(status)) if status.details().is_empty() => {
                    return Err(Status::aborted("the stream broke"));
                }
                Some(Err(status)) => return Err(status),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn reader(wire: &[u8], frame_bytes: usize, limit: usize) -> Reader {
        let frame = |data| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(data)));
        let frames: Vec<_> = wire.chunks(frame_bytes).map(frame).collect();
        Reader::new(Body::new(StreamBody::new(stream::iter(frames))), limit)
    }

    fn reason(status: Status) -> ErrorReason {
        Failure::from_status(&status).unwrap().reason
    }

    fn read_all(mut reader: Reader) -> Result<Vec<Bytes>, ErrorReason> {
        let next = || reader.next_message().now_or_never().unwrap().map_err(reason).transpose();
        std::iter::from_fn(next).collect()
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_messages_arrive_whole_and_a_cut_stream_is_never_a_clean_end(
            messages in vec(vec(any::<u8>(), 0..40), 1..6),
            frame_bytes in 1..100usize,
            cut in 1..PREFIX_BYTES,
        ) {
            let wire: Vec<u8> = messages.iter().flat_map(|each| wrap(MESSAGE, each)).collect();
            prop_assert_eq!(read_all(reader(&wire, frame_bytes, 40)).unwrap(), messages);
            let short = reader(&wire[..wire.len() - cut], frame_bytes, 40);
            prop_assert_eq!(read_all(short), Err(ErrorReason::InvalidArgument));
        }

        #[test]
        fn prop_a_message_may_fill_its_limit_and_no_more(
            bytes in 0..20usize,
            limit in 0..20usize,
            frame_bytes in 1..30usize,
        ) {
            let message = Bytes::from(vec![7; bytes]);
            let expected =
                if bytes <= limit { Ok(message.clone()) } else { Err(ErrorReason::LimitExceeded) };
            let bare = reader(&message, frame_bytes, limit).bare_message().now_or_never().unwrap();
            prop_assert_eq!(bare.map_err(reason), expected.clone());
            let enveloped = read_all(reader(&wrap(MESSAGE, &message), frame_bytes, limit));
            prop_assert_eq!(enveloped, expected.map(|message| vec![message]));
        }
    }
}
