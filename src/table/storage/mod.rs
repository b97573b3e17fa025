//! Reads and writes files in S3, Google Cloud Storage, Azure, HDFS and local folders.
//!
//! Files are addressed by the absolute locations that Iceberg metadata holds. A file is visible only once it is
//! complete, and no error quotes a credential.

mod access;
mod azure;
mod azure_delete;
mod client;
mod clients;
#[cfg(test)]
mod cloud_tests;
mod failure;
#[cfg(test)]
mod file_io;
mod gcs;
mod hdfs;
mod listing;
mod local;
mod location;
#[cfg(test)]
pub mod mock;
mod objects;
mod s3;
mod s3_encryption;
#[cfg(test)]
mod tests;
mod timeout;
mod upload;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};

use self::access::CredentialCache;
pub use self::access::{Access, Vendor, property};
use self::clients::StoreClients;
pub use self::failure::credential_error;
pub use self::gcs::google_credentials;
pub use self::listing::ListedFile;
use self::local::LocalWriter;
use self::location::{Location, Root};
use self::objects::Object;
pub use self::s3::AwsIdentity;
use self::upload::ResolvedFile;
pub use self::upload::{OBJECT_PART_BYTES, Upload};
use crate::config::Properties;
use crate::runtime::{Context, Result};

/// Access to files in any store. Cheap to clone.
///
/// Every call has a timeout and retries briefly; a write is durable on return.
/// A missing file gives an error for which [`Error::is_not_found`] holds.
#[derive(Clone)]
pub struct Storage {
    grants: Arc<CredentialCache>,
    clients: Arc<StoreClients>,
    local: LocalWriter,
    #[cfg(test)]
    memory: Arc<dyn object_store::ObjectStore>,
    #[cfg(test)]
    interceptor: Arc<std::sync::Mutex<Option<Interceptor>>>,
}

#[cfg(test)]
type Interceptor = Box<dyn Fn(&str) -> Result<()> + Send>;

impl Storage {
    /// `properties` have Iceberg's names, such as `s3.endpoint`.
    pub fn new(properties: &Properties) -> Self {
        Self::with_grants(CredentialCache::new(Access::new(properties.clone()), None))
    }

    /// Storage whose credentials come from a catalog. It asks `vendor` for more before they expire.
    pub fn vended(access: Access, vendor: Box<dyn Vendor>) -> Self {
        Self::with_grants(CredentialCache::new(access, Some(vendor)))
    }

    /// Keeps files under `memory://` locations.
    #[cfg(test)]
    pub fn in_memory() -> Self {
        Self::new(&Properties::new())
    }

    /// Sees the location of each later call on any clone, and may fail the call.
    #[cfg(test)]
    pub fn intercept(&self, interceptor: impl Fn(&str) -> Result<()> + Send + 'static) {
        *self.interceptor.lock().unwrap() = Some(Box::new(interceptor));
    }

    #[cfg(test)]
    pub fn pass_interceptor(&self, location: &str) -> Result<()> {
        self.interceptor.lock().unwrap().as_ref().map_or(Ok(()), |interceptor| interceptor(location))
    }

    /// Keeps the files of `memory://` locations in `store`.
    #[cfg(test)]
    pub fn over(store: Arc<dyn object_store::ObjectStore>) -> Self {
        Self { memory: store, ..Self::in_memory() }
    }

    fn with_grants(grants: CredentialCache) -> Self {
        Self {
            grants: Arc::new(grants),
            clients: Arc::default(),
            local: LocalWriter::default(),
            #[cfg(test)]
            memory: Arc::new(object_store::memory::InMemory::new()),
            #[cfg(test)]
            interceptor: Arc::default(),
        }
    }

    /// Replaces the properties and credentials, in every clone and in uploads under way.
    pub fn set_access(&self, access: Access) {
        self.grants.set(access);
    }

    /// The same storage, for tests to read with the `iceberg` crate.
    #[cfg(test)]
    pub fn file_io(&self) -> iceberg::io::FileIO {
        file_io::over(self.clone())
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let bytes = match self.resolve(location)? {
            ResolvedFile::Local(path) => local::read(path).await,
            ResolvedFile::Object(object) => object.read().await,
        };
        bytes.context(format_args!("cannot read {location}"))
    }

    /// Reads parts of a file. A range that passes the end of the file is an error.
    pub async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = match self.resolve(location)? {
            ResolvedFile::Local(path) => local::read_ranges(path, ranges.to_vec()).await,
            ResolvedFile::Object(object) => object.read_ranges(ranges).await,
        };
        parts.context(format_args!("cannot read {location}"))
    }

    /// When the file was last written, by the store's own clock.
    pub async fn modified(&self, location: &str) -> Result<DateTime<Utc>> {
        let modified = match self.resolve(location)? {
            ResolvedFile::Local(path) => local::modified(path).await,
            ResolvedFile::Object(object) => object.modified().await,
        };
        modified.context(format_args!("cannot read {location}"))
    }

    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        self.write_pieces(location, vec![bytes]).await
    }

    /// Writes a file whose content is `pieces`, one after another.
    pub async fn write_pieces(&self, location: &str, pieces: Vec<Bytes>) -> Result<()> {
        self.upload(location)?.finish(pieces).await
    }

    pub fn upload(&self, location: &str) -> Result<Upload> {
        Ok(Upload::new(location, self.resolve(location)?, self.local.clone()))
    }

    /// False where `s3.delete-enabled` is off, as when a lifecycle rule or the catalog removes the files.
    pub fn may_delete(&self, location: &str) -> bool {
        let is_on_s3 = matches!(Location::parse(location), Ok(Location::Remote { root: Root::S3 { .. }, .. }));
        let access = self.grants.current();
        let setting = property(access.scope(location).1, "s3.delete-enabled");
        !(is_on_s3 && setting.is_some_and(|value| value.eq_ignore_ascii_case("false")))
    }

    /// Deletes a file, if [`Self::may_delete`]. Succeeds if it is already gone.
    pub async fn delete(&self, location: &str) -> Result<()> {
        if !self.may_delete(location) {
            return Ok(());
        }
        let deleted = match self.resolve(location)? {
            ResolvedFile::Local(path) => local::delete(path).await,
            ResolvedFile::Object(object) => object.delete().await,
        };
        match deleted {
            Err(error) if error.is_not_found() => Ok(()),
            other => other.context(format_args!("cannot delete {location}")),
        }
    }

    /// Lists the files directly in `folder` whose names start with `prefix`. A missing folder has none.
    pub async fn list(&self, folder: &str, prefix: &str) -> Result<Vec<ListedFile>> {
        // Vended credentials are chosen by location, and may cover only what is inside the folder.
        let named = match self.resolve(&format!("{folder}/{prefix}_"))? {
            ResolvedFile::Local(inside) => local::list_beside(inside, prefix.to_owned()).await,
            ResolvedFile::Object(inside) => inside.list_beside(prefix).await,
        };
        let located = |file: ListedFile| ListedFile { location: format!("{folder}/{}", file.location), ..file };
        Ok(named.context(format_args!("cannot list {folder}"))?.into_iter().map(located).collect())
    }

    fn resolve(&self, location: &str) -> Result<ResolvedFile> {
        #[cfg(test)]
        self.pass_interceptor(location)?;
        let file = Location::parse(location).and_then(|parsed| match parsed {
            Location::Local(path) => Ok(ResolvedFile::Local(path.into())),
            Location::Remote { root, key } => {
                let client = self.clients.get(root, location, &self.grants)?;
                Object::new(client, key, self.grants.clone()).map(ResolvedFile::Object)
            }
            #[cfg(test)]
            Location::Memory(key) => {
                Object::new(self.memory.clone().into(), key, self.grants.clone()).map(ResolvedFile::Object)
            }
        });
        file.context(format_args!("cannot use {location}"))
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Storage").finish_non_exhaustive()
    }
}
