use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use axum::response::Response;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use tempfile::TempDir;

use super::location::Root;
use super::mock::{Call, Server, closed_port, properties, reply};
use super::upload::OBJECT_PART_BYTES;
use super::*;
use crate::config::Properties;
use crate::runtime::{Clock, Error, ErrorKind, Result, SystemClock};

/// A storage and a folder in it, for each store that needs no server.
fn stores(folder: &TempDir) -> [(Storage, String); 2] {
    [
        (Storage::in_memory(), "memory://lake".to_owned()),
        (Storage::new(&Properties::new()), format!("file://{}", folder.path().display())),
    ]
}

fn s3_properties(endpoint: &str, more: &[(&str, &str)]) -> Properties {
    let keys = [("s3.access-key-id", "dummy-id"), ("s3.secret-access-key", "dummy-secret")];
    properties(&[&[("s3.endpoint", endpoint)], &keys[..], more].concat())
}

fn s3(endpoint: &str, more: &[(&str, &str)]) -> Storage {
    Storage::new(&s3_properties(endpoint, more))
}

pub fn accept_uploads(call: &Call) -> Option<Response> {
    match &call.line {
        line if line.contains("?uploads") => reply(200, "<Result><UploadId>7</UploadId></Result>"),
        line if line.starts_with("POST") => reply(200, "<Result><ETag>1</ETag></Result>"),
        _ => reply(200, ""),
    }
}

#[tokio::test]
async fn files_are_written_read_and_deleted_under_literal_names() {
    let folder = TempDir::new().unwrap();
    let name = "a b/100%25/é?/x#1";
    for (storage, root) in stores(&folder) {
        let location = format!("{root}/{name}");
        storage.write(&location, "0123456789".into()).await.unwrap();
        assert_eq!(storage.read(&location).await.unwrap(), "0123456789");
        assert_eq!(storage.read_ranges(&location, &[7..10, 2..2, 0..3]).await.unwrap(), ["789", "", "012"]);
        assert_eq!(folder.path().join(name).exists(), root.starts_with("file"));
        for outside in [[0..1, 5..11], [0..1, 20..30], [0..1, 0..u64::MAX]] {
            assert_eq!(storage.read_ranges(&location, &outside).await.unwrap_err().kind(), ErrorKind::Permanent);
        }

        storage.delete(&location).await.unwrap();
        storage.delete(&location).await.unwrap();
        let error = storage.read(&location).await.unwrap_err();
        assert!(error.is_not_found() && error.to_string().contains(&location), "{error}");
    }
}

#[tokio::test]
async fn a_listing_has_the_files_directly_in_a_folder() {
    let folder = TempDir::new().unwrap();
    for (storage, root) in stores(&folder) {
        let inside = format!("{root}/a b%25");
        assert!(storage.list(&inside, "").await.unwrap().is_empty());
        for name in ["/x1", "/y", "/x2/deeper", "2/x3"] {
            storage.write(&format!("{inside}{name}"), "123".into()).await.unwrap();
        }
        let listed = storage.list(&inside, "x").await.unwrap();
        assert_eq!((listed.len(), &listed[0].location, listed[0].bytes), (1, &format!("{inside}/x1"), 3));
        assert_eq!(storage.list(&inside, "").await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn an_upload_holds_at_most_one_part_and_appears_when_finished() {
    let folder = TempDir::new().unwrap();
    let content = Bytes::from((0..251).collect::<Vec<u8>>().repeat(70_000));
    for (storage, root) in stores(&folder) {
        let location = format!("{root}/big");
        let mut upload = storage.upload(&location).unwrap();
        for chunk in content.chunks(3_000_001) {
            upload.write(content.slice_ref(chunk)).await.unwrap();
            assert!(upload.memory_bytes() <= OBJECT_PART_BYTES);
        }
        upload.finish(Vec::new()).await.unwrap();
        assert!(storage.read(&location).await.unwrap() == content);
    }
}

#[tokio::test]
async fn a_dropped_local_upload_leaves_no_file() {
    let folder = TempDir::new().unwrap();
    let mut upload = Storage::in_memory().upload(&format!("{}/x", folder.path().display())).unwrap();
    upload.write(vec![0; 2 << 20].into()).await.unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    drop(upload);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn local_files_that_are_written_together_each_get_their_own_outcome() {
    let folder = TempDir::new().unwrap();
    let storage = Storage::in_memory();
    let path = |number: usize| folder.path().join(format!("{}/{number}", number % 3));
    let content = |number: usize| Bytes::from(number.to_string().repeat(if number == 9 { 100_000 } else { 1 }));
    // A folder is in the way of the first file of one group, and of a later file of another.
    let blocked = [0, 31];
    blocked.iter().for_each(|&number| std::fs::create_dir_all(path(number)).unwrap());
    let write = async |number| {
        storage.write(path(number).to_str().unwrap(), content(number)).await?;
        assert_eq!(std::fs::read(path(number)).unwrap(), content(number));
        Ok::<_, Error>(())
    };
    assert!(write(100).now_or_never().is_none(), "it must be cancelled while it is queued");

    for (number, outcome) in join_all((0..100).map(write)).await.into_iter().enumerate() {
        let error = outcome.err().map(|error| error.to_string());
        assert_eq!(error.is_some(), blocked.contains(&number), "{error:?}");
        assert!(error.is_none_or(|error| error.contains(path(number).to_str().unwrap())));
    }
    let names = (0..3).flat_map(|number| path(number).parent().unwrap().read_dir().unwrap());
    assert_eq!(names.count(), 100, "a temporary or cancelled file was left");
}

#[test]
fn locations_are_read_in_every_spelling() {
    for local in ["/a%20b", "file:/a%20b", "file:///a%20b", "FILE://localhost/a%20b"] {
        assert_eq!(Location::parse(local).unwrap(), Location::Local("/a%20b"));
    }
    for s3 in ["s3://lake/a#b", "s3a://lake/a#b", "s3n://lake/a#b"] {
        assert_eq!(Location::parse(s3).unwrap(), Location::Remote { root: Root::S3 { bucket: "lake" }, key: "a#b" });
    }
    for bad in ["", "a/b", "file:a", "file://host/a", "file://localhostile/a", "s3://lake", "s3://a b/c", "ftp://a/b"] {
        assert!(Location::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_full_disk_is_an_outage_and_a_forbidden_folder_is_denied() {
    assert_eq!(local::classify(io::ErrorKind::StorageFull.into()).kind(), ErrorKind::Outage);
    assert_eq!(local::classify(io::ErrorKind::PermissionDenied.into()).kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn file_io_reads_and_writes_the_same_files() {
    let storage = Storage::in_memory();
    let io = storage.file_io();
    let location = "memory://lake/x";
    let missing = Error::from(io.new_input(location).unwrap().read().await.unwrap_err());
    assert!(missing.is_not_found() && !io.exists(location).await.unwrap());

    let mut writer = io.new_output(location).unwrap().writer().await.unwrap();
    writer.write("abcd".into()).await.unwrap();
    assert_eq!(writer.close().await.unwrap().size, 4);
    assert_eq!(storage.read(location).await.unwrap(), "abcd");
    assert_eq!(io.new_input(location).unwrap().reader().await.unwrap().read(1..3).await.unwrap(), "bc");
}

#[tokio::test]
async fn a_small_s3_file_is_one_signed_put() {
    let server = Server::start(accept_uploads).await;
    let storage = s3(&server.url, &[("client.region", "eu-west-3"), ("s3.session-token", "dummy-token\n")]);
    storage.write("s3a://lake/a b/100%25#é", "x".into()).await.unwrap();

    assert_eq!(server.lines(), ["PUT /lake/a%20b/100%2525%23%C3%A9"]);
    let put = &server.calls("PUT")[0];
    assert!(put.header("authorization").contains("dummy-id/") && put.header("authorization").contains("/eu-west-3/"));
    assert_eq!(put.header("x-amz-security-token"), "dummy-token");
}

#[tokio::test]
async fn s3_parts_have_one_size_and_a_dropped_upload_is_aborted() {
    let server = Server::start(accept_uploads).await;
    let storage = s3(&server.url, &[]);
    let mut upload = storage.upload("s3://lake/x").unwrap();
    for size in [5, OBJECT_PART_BYTES, 2] {
        upload.write(vec![0; size].into()).await.unwrap();
    }
    upload.finish(Vec::new()).await.unwrap();
    assert_eq!(server.calls("PUT").iter().map(|call| call.body.len()).collect::<Vec<_>>(), [OBJECT_PART_BYTES, 7]);

    let mut upload = storage.upload("s3://lake/y").unwrap();
    upload.write(vec![0; OBJECT_PART_BYTES].into()).await.unwrap();
    drop(upload);
    server.wait_for("DELETE /lake/y?uploadId=7").await;
    assert_eq!(server.calls("DELETE").len(), 1);
}

#[tokio::test]
async fn an_upload_that_lost_a_part_cannot_be_finished() {
    let server = Server::start(|call| if call.line.starts_with("PUT") { reply(403, "") } else { accept_uploads(call) });
    let server = server.await;
    let mut upload = s3(&server.url, &[]).upload("s3://lake/x").unwrap();
    assert!(upload.write(vec![0; OBJECT_PART_BYTES].into()).await.is_err());
    assert_eq!(upload.finish(Vec::new()).await.unwrap_err().kind(), ErrorKind::Denied);
    server.wait_for("DELETE /lake/x?uploadId=7").await;
    assert_eq!(server.calls("POST").len(), 1);
}

#[tokio::test]
async fn s3_failures_keep_their_kind_through_file_io_and_hide_secrets() {
    let server = Server::start(|call| {
        let (status, code) = call.line.rsplit('/').next()?.split_once('-')?;
        reply(status.parse().ok()?, format!("<Error><Code>{code}</Code><Message>bad dummy-token</Message></Error>"))
    });
    let io = s3(&server.await.url, &[("s3.session-token", "dummy-token")]).file_io();
    for (key, kind) in [
        ("503-SlowDown", ErrorKind::Outage),
        ("403-AccessDenied", ErrorKind::Denied),
        ("401-Unauthorized", ErrorKind::Denied),
        ("400-ExpiredToken", ErrorKind::Denied),
        ("404-NoSuchBucket", ErrorKind::Denied),
        ("404-NoSuchKey", ErrorKind::Permanent),
    ] {
        let location = format!("s3://lake/{key}");
        let error = Error::from(io.new_input(&location).unwrap().read().await.unwrap_err());
        assert_eq!((error.kind(), error.is_not_found()), (kind, key.ends_with("Key")), "{error}");
        assert!(error.to_string().contains(&location) && !error.to_string().contains("dummy-token"), "{error}");
    }
}

#[tokio::test]
async fn an_unreachable_store_is_an_outage_with_its_cause() {
    let (_socket, address) = closed_port();
    let error = s3(&format!("http://{address}"), &[]).write("s3://lake/x", "x".into()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Outage);
    assert!(error.to_string().contains(&address) && error.to_string().contains("refused"), "{error}");
}

#[tokio::test]
async fn bad_s3_settings_are_named_before_any_request() {
    let server = Server::start(accept_uploads).await;
    for (name, value, expected) in [
        ("s3.endpoint", server.url.trim_start_matches("http://"), "s3.endpoint"),
        ("s3.region", "us east", "s3.region"),
        ("s3.path-style-access", "maybe", "s3.path-style-access"),
        ("s3.secret-access-key", "", "must both be set"),
        ("s3.session-token", "two\nlines", "line end"),
        ("s3.sse.type", "aes", "must be none, s3, kms"),
        ("s3.sse.type", "custom", "needs s3.sse.key"),
    ] {
        let error = s3(&server.url, &[(name, value)]).write("s3://lake/x", "x".into()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains(expected), "{error}");
    }
    assert!(server.lines().is_empty());
}

fn expiring_in(seconds: i64, token: &str) -> Access {
    let expiry = (SystemClock.now().timestamp_millis() + seconds * 1000).to_string();
    Access::new(properties(&[("s3.session-token", token), ("s3.session-token-expires-at-ms", &expiry)]))
}

/// Fails the first time.
struct FlakyVendor(AtomicUsize);

#[async_trait]
impl Vendor for FlakyVendor {
    async fn vend(&self) -> Result<Access> {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            0 => Err(Error::outage("down")),
            _ => Ok(expiring_in(3600, "new")),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn vended_credentials_are_renewed_early_and_outlast_a_failed_renewal() {
    let token_after = async |grants: &CredentialCache, minutes: u64| {
        tokio::time::advance(Duration::from_secs(minutes * 60)).await;
        Ok::<_, Error>(property(grants.fresh().await?.scope("").1, "s3.session-token").unwrap().to_owned())
    };
    let grants = CredentialCache::new(expiring_in(3600, "old"), Some(Box::new(FlakyVendor(0.into()))));
    assert_eq!(token_after(&grants, 50).await.unwrap(), "old");
    assert_eq!(token_after(&grants, 6).await.unwrap(), "old");
    assert_eq!(token_after(&grants, 56).await.unwrap(), "new");

    let grants = CredentialCache::new(expiring_in(-1, "expired"), Some(Box::new(FlakyVendor(0.into()))));
    assert_eq!(token_after(&grants, 1).await.unwrap_err().kind(), ErrorKind::Outage);
    assert_eq!(token_after(&grants, 0).await.unwrap(), "new");
}
