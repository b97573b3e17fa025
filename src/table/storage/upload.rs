//! Streams a file to storage in parts of one size, which some stores require.

use std::path::PathBuf;
use std::{iter, mem};

use bytes::Bytes;
use object_store::PutPayload;

use super::local::{LocalWriter, TemporaryFile};
use super::objects::{Multipart, Object};
use crate::runtime::{Context, Error, Result};

/// Stores take 10,000 parts, so a file can reach 78 GiB.
pub const OBJECT_PART_BYTES: usize = 8 << 20;
const LOCAL_PART_BYTES: usize = 1 << 20;

/// The file that a location names.
pub enum ResolvedFile {
    Local(PathBuf),
    Object(Object),
}

/// A file streamed to storage. Dropping it unfinished abandons the upload, and so does a write
/// that fails or is cancelled: every later call then fails too.
pub struct Upload {
    location: String,
    part_bytes: usize,
    local: LocalWriter,
    /// The bytes that do not fill a part yet.
    buffer: Vec<u8>,
    /// The mutex is never locked. It makes `Upload` `Sync`, which a store's multipart upload is not.
    state: std::sync::Mutex<Result<UploadState>>,
}

enum UploadState {
    NotBegun(ResolvedFile),
    Local(TemporaryFile),
    Multipart(Multipart),
}

impl Upload {
    pub(super) fn new(location: &str, file: ResolvedFile, local: LocalWriter) -> Self {
        let part_bytes = match file {
            ResolvedFile::Local(_) => LOCAL_PART_BYTES,
            ResolvedFile::Object(_) => OBJECT_PART_BYTES,
        };
        Self {
            location: location.to_owned(),
            part_bytes,
            local,
            buffer: Vec::new(),
            state: Ok(UploadState::NotBegun(file)).into(),
        }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let state = self.take_state();
        let parts = self.cut_parts(bytes);
        let state = match state {
            Ok(state) if !parts.is_empty() => state.append(parts).await,
            unchanged => unchanged,
        };
        let written = state.as_ref().map(drop).map_err(Error::clone);
        self.state = state.into();
        written.context(format_args!("cannot write {}", self.location))
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// Ends the file with the `last` pieces. They are not copied if they fit a single request.
    pub async fn finish(mut self, mut last: Vec<Bytes>) -> Result<()> {
        if self.buffer.len() + last.iter().map(Bytes::len).sum::<usize>() >= OBJECT_PART_BYTES {
            for piece in mem::take(&mut last) {
                self.write(piece).await?;
            }
        }
        let pieces = iter::once(mem::take(&mut self.buffer).into()).chain(last);
        let rest = pieces.filter(|piece| !piece.is_empty()).collect();
        let finished = match self.take_state() {
            Ok(state) => state.finish(rest, self.local).await,
            Err(error) => Err(error),
        };
        finished.context(format_args!("cannot write {}", self.location))
    }

    /// Returns the parts that `bytes` fills, without copying them, and buffers the rest.
    fn cut_parts(&mut self, mut bytes: Bytes) -> Vec<PutPayload> {
        let mut parts = Vec::new();
        while self.buffer.len() + bytes.len() >= self.part_bytes {
            let filling = bytes.split_to(self.part_bytes - self.buffer.len());
            let pieces = [mem::take(&mut self.buffer).into(), filling];
            parts.push(pieces.into_iter().filter(|piece| !piece.is_empty()).collect());
        }
        if self.buffer.is_empty() && parts.is_empty() {
            // This takes over their allocation, unless it is shared.
            self.buffer = bytes.into();
            return parts;
        }
        let needed = self.buffer.len() + bytes.len();
        if needed > self.buffer.capacity() {
            self.buffer.reserve_exact(needed.next_power_of_two() - self.buffer.len());
        }
        self.buffer.extend_from_slice(&bytes);
        parts
    }

    fn take_state(&mut self) -> Result<UploadState> {
        let cancelled = Err(Error::outage("an earlier write was cancelled"));
        mem::replace(self.state.get_mut().expect("the mutex is never locked"), cancelled)
    }
}

impl UploadState {
    async fn append(self, parts: Vec<PutPayload>) -> Result<Self> {
        Ok(match self {
            Self::NotBegun(ResolvedFile::Local(path)) => {
                Self::Local(TemporaryFile::create(path).await?.append(parts).await?)
            }
            Self::NotBegun(ResolvedFile::Object(object)) => {
                Self::Multipart(object.begin_parts().await?.append(parts).await?)
            }
            Self::Local(temporary) => Self::Local(temporary.append(parts).await?),
            Self::Multipart(upload) => Self::Multipart(upload.append(parts).await?),
        })
    }

    async fn finish(self, rest: PutPayload, local: LocalWriter) -> Result<()> {
        match self {
            Self::NotBegun(ResolvedFile::Local(path)) => local.write(path, rest).await,
            Self::NotBegun(ResolvedFile::Object(object)) => object.put(rest).await,
            Self::Local(temporary) => temporary.append(vec![rest]).await?.publish(local).await,
            Self::Multipart(upload) if rest.content_length() == 0 => upload.complete().await,
            Self::Multipart(upload) => upload.append(vec![rest]).await?.complete().await,
        }
    }
}
