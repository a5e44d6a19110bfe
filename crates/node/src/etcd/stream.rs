//! Sends etcd's database out of the node.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use skeg_protocol::files::DRAFT_PREFIX;
use skeg_protocol::paths::{ETCD_DATA, SNAPSHOTS};
use skeg_protocol::{Body, Exchange, ports};
use skeg_spec::Component;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::clients::{Peer, client};
use crate::manager::Manager;
use crate::{blocking, disk, service};

const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// etcd sends 32 KiB at a time.
const LARGEST_MESSAGE: usize = 4 << 20;
/// The SHA-256 that follows the database, which etcd does not count.
const CHECKSUM: u64 = 32;

/// What `etcdctl snapshot save` would write, and its size. It speaks gRPC, as the JSON gateway would send base64.
pub async fn live() -> Result<(u64, Body)> {
    let url = format!("https://127.0.0.1:{}/etcdserverpb.Maintenance/Snapshot", ports::ETCD_CLIENT);
    let request = client(Peer::Etcd)?.post(url).header("content-type", "application/grpc").header("te", "trailers");
    let empty_message = vec![0; 5];
    let response = tokio::time::timeout(LONGEST_SILENCE, request.body(empty_message).send()).await;
    let response = response.context("etcd does not answer")??.error_for_status()?;
    let mut messages = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
    let (first, remaining) = next_piece(&mut messages).await?;
    let size = first.len() as u64 + remaining + CHECKSUM;
    let rest = stream::try_unfold((messages, remaining + CHECKSUM), async |(mut messages, left)| {
        if left == 0 {
            return Ok(None);
        }
        let (piece, _) = next_piece(&mut messages).await?;
        let left = left.checked_sub(piece.len() as u64).context("etcd sent more than it announced")?;
        anyhow::Ok(Some((piece, (messages, left))))
    });
    let pieces = stream::iter([Ok(first)]).chain(rest).map_err(|error| io::Error::other(format!("{error:#}")));
    Ok((size, Box::pin(StreamReader::new(pieces))))
}

async fn next_piece(messages: &mut (impl AsyncRead + Unpin)) -> Result<(Bytes, u64)> {
    let read = async {
        let (compressed, length) = (messages.read_u8().await?, messages.read_u32().await? as usize);
        ensure!(compressed == 0 && length <= LARGEST_MESSAGE, "it is not what gRPC should send");
        let mut message = BytesMut::zeroed(length);
        messages.read_exact(&mut message).await?;
        parse(message.freeze())
    };
    tokio::time::timeout(LONGEST_SILENCE, read).await.context("etcd fell silent")?.context("etcd's snapshot broke off")
}

/// The `blob` (3) and `remaining_bytes` (2) of a `SnapshotResponse`.
fn parse(mut message: Bytes) -> Result<(Bytes, u64)> {
    let (mut blob, mut remaining) = (Bytes::new(), 0);
    while message.has_remaining() {
        let (tag, value) = (varint(&mut message)?, varint(&mut message)?);
        match (tag >> 3, tag & 7) {
            (2, 0) => remaining = value,
            (_, 0) => {}
            (field, kind) => {
                ensure!(kind == 2 && value <= message.len() as u64, "a message is malformed");
                let content = message.split_to(value as usize);
                if field == 3 {
                    blob = content;
                }
            }
        }
    }
    Ok((blob, remaining))
}

fn varint(bytes: &mut Bytes) -> Result<u64> {
    let length = 1 + bytes.iter().take(10).position(|byte| byte & 0x80 == 0).context("a number is malformed")?;
    Ok(bytes.split_to(length).iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// A member that starts without a quorum never serves, so its file is read instead.
pub async fn salvage(id: String, exchange: Exchange, manager: Manager) -> Result<u64> {
    disk::check_name(&id)?;
    let _turn = service::take_turn(Component::Etcd).await;
    let kept = format!("{SNAPSHOTS}/salvage-{id}.db");
    if !disk::exists(&kept) {
        ensure!(super::has_data(Path::new(ETCD_DATA)), "it holds no etcd data");
        service::stop(Component::Etcd, manager).await?;
        let kept = kept.clone();
        blocking(move || {
            super::make_snapshot_folder()?;
            disk::remove_drafts(Path::new(SNAPSHOTS))?;
            let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(SNAPSHOTS)?;
            std::fs::copy(format!("{ETCD_DATA}/member/snap/db"), &draft).context("cannot copy etcd's database")?;
            draft.as_file().sync_all()?;
            draft.persist(kept)?;
            disk::flush(SNAPSHOTS)
        })
        .await?;
    }
    let file = tokio::fs::File::open(kept).await?;
    let size = file.metadata().await?.len();
    exchange.stream(file);
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_found_among_other_fields_and_a_cut_one_is_refused() {
        let message = Bytes::from_static(b"\x0a\x01x\x10\xac\x02\x1a\x03abc\x22\x053.6.0");
        assert_eq!(parse(message.clone()).unwrap(), (Bytes::from("abc"), 300));
        assert!(parse(message.slice(..9)).is_err());
    }
}
