//! Archives, from entries to tar and back.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use proptest::{collection::vec, prelude::*};
use sandgate_proto::v1::*;
use tonic::Status;

use super::{pack::pack, unpack::unpack};

const MIB: usize = 1 << 20;

fn header(name: &[u8], kind: FileKind, size: usize) -> EntryHeader {
    let (relative_path, kind) = (name.to_vec().into(), kind.into());
    EntryHeader {
        path: "top".into(),
        relative_path,
        kind,
        mode: Some(0o640),
        size: size as u64,
        ..Default::default()
    }
}

/// A file that states one size and has another, in parts of 100,000 bytes.
fn file(name: &[u8], stated: usize, actual: usize) -> Vec<EntryPart> {
    let data = vec![7; actual];
    let mut parts = vec![EntryPart {
        header: Some(header(name, FileKind::File, stated)),
        ..Default::default()
    }];
    parts.extend(
        data.chunks(100_000)
            .map(|data| EntryPart { data: data.to_vec().into(), ..Default::default() }),
    );
    parts.last_mut().unwrap().last = true;
    parts
}

async fn packed(parts: Vec<EntryPart>) -> (Vec<u8>, Vec<Bytes>) {
    let messages: Vec<_> = pack(stream::iter(parts).map(Ok).boxed()).try_collect().await.unwrap();
    assert!(messages.iter().all(|message| message.data.len() < 2 * MIB));
    let failed = messages.iter().flat_map(|message| &message.failures).map(|f| f.name.clone());
    (messages.iter().flat_map(|message| message.data.to_vec()).collect(), failed.collect())
}

/// Each entry with the length of its data, and the names of the refused entries.
async fn unpacked(archive: &[u8]) -> Result<(Vec<(EntryHeader, usize)>, Vec<Bytes>), Status> {
    let chunks: Vec<_> = archive.chunks(70_001).map(Bytes::copy_from_slice).map(Ok).collect();
    let (requests, index) = unpack("top".into(), stream::iter(chunks).boxed())?;
    let mut entries = Vec::new();
    for part in requests.try_collect::<Vec<_>>().await?.into_iter().flat_map(|r| r.parts) {
        entries.extend(part.header.map(|header| (header, 0)));
        entries.last_mut().unwrap().1 += part.data.len();
    }
    let response = index.await.unwrap().complete(PutFilesResponse::default())?;
    Ok((entries, response.failures.into_iter().map(|failure| failure.name).collect()))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

#[tokio::test]
async fn a_file_that_changes_as_it_is_read_leaves_the_archive_readable() {
    let parts = [
        file(b"proc", 0, 900),
        file(b"grew", 2 * MIB, 3 * MIB),
        file(b"shrank", 9 * MIB + 1, 2 * MIB),
        file(b"unsized", 0, 2 * MIB),
        file(b"last", 1, 1),
    ];
    let (archive, failed) = packed(parts.concat()).await;
    assert_eq!(failed, ["shrank", "unsized"]);
    let sizes: Vec<_> = unpacked(&archive).await.unwrap().0.iter().map(|entry| entry.1).collect();
    assert_eq!(sizes, [900, 2 * MIB, 9 * MIB + 1, 1_100_000, 1]);
}

#[tokio::test]
async fn a_name_that_leaves_the_directory_is_that_entrys_failure() {
    let names = ["../a", "./b//c", "/d", "e/../../f"];
    let (archive, _) =
        packed(names.iter().flat_map(|name| file(name.as_bytes(), 3, 3)).collect()).await;
    let (entries, refused) = unpacked(&archive).await.unwrap();
    assert_eq!(entries, [(header(b"b/c", FileKind::File, 0), 3)]);
    assert_eq!(refused, ["../a", "/d", "e/../../f"]);
}

#[tokio::test]
async fn an_archive_that_is_cut_or_has_a_huge_name_is_refused() {
    let (archive, _) = packed(file(b"a", 600, 600)).await;
    for length in [0, 100, 512, 1000, 1536] {
        let refusal = unpacked(&archive[..length]).await.unwrap_err();
        assert!(refusal.message().contains("stops before its end marker"), "{length}: {refusal}");
    }
    let (archive, _) = packed(file(&vec![b'a'; MIB], 0, 0)).await;
    assert!(unpacked(&archive).await.unwrap_err().message().contains("headers pass"));
}

proptest! {
    #![proptest_config(crate::model::proptest_config())]

    #[test]
    fn prop_names_targets_and_sizes_survive_an_archive(
        entries in vec((vec(b'0'.., 1..600), vec(1u8.., 0..600), 0..1100usize), 0..4),
    ) {
        let (mut parts, mut expected) = (Vec::new(), Vec::new());
        for (name, target, size) in entries {
            if target.len() % 2 == 0 {
                parts.extend(file(&name, size, size));
                expected.push((header(&name, FileKind::File, 0), size));
            } else {
                let link = EntryHeader { link_target: target.into(), ..header(&name, FileKind::Symlink, 0) };
                parts.push(EntryPart { header: Some(link.clone()), last: true, ..Default::default() });
                expected.push((link, 0));
            }
        }
        let entries = block_on(async { unpacked(&packed(parts).await.0).await.unwrap().0 });
        prop_assert_eq!(entries, expected);
    }

    #[test]
    fn prop_a_damaged_archive_gives_entries_or_a_typed_error(damage in vec((0..2560usize, any::<u8>()), 1..4)) {
        let outcome = block_on(async {
            let (mut archive, _) = packed(file(&[b'a'; 200], 10, 10)).await;
            damage.into_iter().for_each(|(at, byte)| archive[at] = byte);
            unpacked(&archive).await
        });
        match outcome {
            Ok((entries, refused)) => prop_assert_eq!(entries.len() + refused.len(), 1),
            Err(status) => prop_assert_eq!(status.code(), tonic::Code::InvalidArgument),
        }
    }
}
