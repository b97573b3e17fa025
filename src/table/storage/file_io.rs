//! [`Storage`] as the `iceberg` crate's `FileIO`. Our errors travel as sources, so their kind survives.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, StorageConfig, StorageFactory,
};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Storage, Upload};
use crate::runtime::Error;

pub fn over(storage: Storage) -> FileIO {
    FileIOBuilder::new(Arc::new(Adapter { storage })).build()
}

/// The crate's traits demand serde, for engines that send a `FileIO` to other processes.
#[derive(Clone, Debug, Serialize)]
struct Adapter {
    #[serde(skip)]
    storage: Storage,
}

impl<'de> Deserialize<'de> for Adapter {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("storage cannot move between processes"))
    }
}

fn wrap(error: Error) -> iceberg::Error {
    iceberg::Error::new(iceberg::ErrorKind::Unexpected, "storage failed").with_source(error)
}

#[typetag::serde]
impl StorageFactory for Adapter {
    fn build(&self, _: &StorageConfig) -> iceberg::Result<Arc<dyn iceberg::io::Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl iceberg::io::Storage for Adapter {
    async fn exists(&self, location: &str) -> iceberg::Result<bool> {
        match self.storage.read(location).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(wrap(error)),
        }
    }

    async fn metadata(&self, location: &str) -> iceberg::Result<FileMetadata> {
        Ok(FileMetadata { size: self.storage.read(location).await.map_err(wrap)?.len() as u64 })
    }

    async fn read(&self, location: &str) -> iceberg::Result<Bytes> {
        self.storage.read(location).await.map_err(wrap)
    }

    async fn reader(&self, location: &str) -> iceberg::Result<Box<dyn FileRead>> {
        Ok(Box::new(Reader { storage: self.storage.clone(), location: location.to_owned() }))
    }

    async fn write(&self, location: &str, bytes: Bytes) -> iceberg::Result<()> {
        self.storage.write(location, bytes).await.map_err(wrap)
    }

    async fn writer(&self, location: &str) -> iceberg::Result<Box<dyn FileWrite>> {
        Ok(Box::new(Writer { upload: Some(self.storage.upload(location).map_err(wrap)?), size: 0 }))
    }

    async fn delete(&self, location: &str) -> iceberg::Result<()> {
        self.storage.delete(location).await.map_err(wrap)
    }

    async fn delete_prefix(&self, location: &str) -> iceberg::Result<()> {
        Err(wrap(Error::permanent(format_args!("refusing to delete all of {location}"))))
    }

    async fn delete_stream(&self, mut locations: BoxStream<'static, String>) -> iceberg::Result<()> {
        while let Some(location) = locations.next().await {
            self.storage.delete(&location).await.map_err(wrap)?;
        }
        Ok(())
    }

    fn new_input(&self, location: &str) -> iceberg::Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), location.to_owned()))
    }

    fn new_output(&self, location: &str) -> iceberg::Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), location.to_owned()))
    }
}

struct Reader {
    storage: Storage,
    location: String,
}

#[async_trait]
impl FileRead for Reader {
    async fn read(&self, range: Range<u64>) -> iceberg::Result<Bytes> {
        let mut parts = self.storage.read_ranges(&self.location, &[range]).await.map_err(wrap)?;
        Ok(parts.pop().expect("each range gives one part"))
    }
}

struct Writer {
    upload: Option<Upload>,
    size: u64,
}

fn already_closed() -> iceberg::Error {
    wrap(Error::permanent("the file is already closed"))
}

#[async_trait]
impl FileWrite for Writer {
    async fn write(&mut self, bytes: Bytes) -> iceberg::Result<()> {
        self.size += bytes.len() as u64;
        self.upload.as_mut().ok_or_else(already_closed)?.write(bytes).await.map_err(wrap)
    }

    async fn close(&mut self) -> iceberg::Result<FileMetadata> {
        self.upload.take().ok_or_else(already_closed)?.finish(Vec::new()).await.map_err(wrap)?;
        Ok(FileMetadata { size: self.size })
    }
}
