//! Packs the parts of entries into messages of about one chunk, so that small files share one.

use sandgate_proto::{limits::CHUNK_BYTES, v1};

/// More than a part takes on the wire beside its data and names.
const PART_OVERHEAD_BYTES: usize = 64;

pub(super) struct Packer {
    message: v1::PutFilesRequest,
    bytes: usize,
}

impl Packer {
    pub fn new(sandbox_id: &str) -> Self {
        let message = v1::PutFilesRequest { sandbox_id: sandbox_id.to_owned(), parts: Vec::new() };
        Self { message, bytes: 0 }
    }

    /// Gives a message once one is full.
    pub fn push(&mut self, part: v1::EntryPart) -> Option<v1::PutFilesRequest> {
        let names = part.header.as_ref().map_or(0, |header| {
            header.path.len() + header.relative_path.len() + header.link_target.len()
        });
        self.bytes += PART_OVERHEAD_BYTES + names + part.data.len();
        self.message.parts.push(part);
        (self.bytes >= CHUNK_BYTES).then(|| self.flush())
    }

    pub fn flush(&mut self) -> v1::PutFilesRequest {
        self.bytes = 0;
        std::mem::take(&mut self.message)
    }
}
