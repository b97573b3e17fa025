//! GCS, Azure and HDFS against scripted servers. Every client has an endpoint and a credential of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::TcpListener;

use super::location::Root;
use super::mock::{Server, closed_port, properties, reply};
use super::tests::accept_uploads;
use super::upload::OBJECT_PART_BYTES;
use super::*;
use crate::config::Properties;
use crate::runtime::{Clock, ErrorKind, Result, SystemClock};

const AZURE: &str = "abfss://lake@acme.dfs.core.windows.net";
const AZURE_KEY: &str = "adls.auth.shared-key.account.key";

fn settings(endpoint: &str, more: &[(&str, &str)]) -> Properties {
    let endpoints = ["s3.endpoint", "gcs.service.host", "adls.connection-string.acme"].map(|name| (name, endpoint));
    let keys = [("s3.access-key-id", "id"), ("s3.secret-access-key", "dummy"), (AZURE_KEY, "ZHVtbXk=")];
    let token = [("gcs.oauth2.token", "dummy-token")];
    properties(&[&endpoints[..], &keys[..], &token[..], more].concat())
}

#[test]
fn locations_name_their_root() {
    for (location, root) in [
        ("gs://lake/a b/c", Root::Gcs { bucket: "lake" }),
        ("wasbs://c@a.blob.core.windows.net/a b/c", Root::Azure { container: "c", host: "a.blob.core.windows.net" }),
        ("hdfs://master:8020/a b/c", Root::Hdfs { name_node: "master:8020" }),
        ("hdfs:///a b/c", Root::Hdfs { name_node: "" }),
    ] {
        assert_eq!(Location::parse(location).unwrap(), Location::Remote { root, key: "a b/c" });
    }
    for bad in ["gs://lake", "abfss://lake/a", "abfss://lake@acme/a", "hdfs://master:port/a", "hdfs://me@master/a"] {
        assert!(Location::parse(bad).is_err(), "{bad}");
    }
}

/// Its tokens are `secret-1`, `secret-2` and so on, each for an hour.
struct Counter {
    endpoint: String,
    vended: AtomicUsize,
    token: &'static str,
    expiry: &'static str,
}

#[async_trait]
impl Vendor for Counter {
    async fn vend(&self) -> Result<Access> {
        let token = format!("sig=secret-{}", self.vended.fetch_add(1, Relaxed) + 1);
        let expiry = (SystemClock.now().timestamp_millis() + 3_600_000).to_string();
        Ok(Access::new(settings(&self.endpoint, &[(self.token, &token), (self.expiry, &expiry)])))
    }
}

#[tokio::test]
async fn each_store_renews_its_vended_token_between_two_parts() {
    for (root, token, expiry) in [
        ("s3://lake", "s3.session-token", "s3.session-token-expires-at-ms"),
        ("gs://lake", "gcs.oauth2.token", "gcs.oauth2.token-expires-at"),
        (AZURE, "adls.sas-token.acme.dfs.core.windows.net", "adls.sas-token-expires-at-ms.acme.dfs.core.windows.net"),
    ] {
        let server = Server::start(accept_uploads).await;
        let vendor = Counter { endpoint: server.url.clone(), vended: 0.into(), token, expiry };
        let storage = Storage::vended(vendor.vend().await.unwrap(), Box::new(vendor));
        let mut upload = storage.upload(&format!("{root}/x")).unwrap();
        upload.write(vec![0; OBJECT_PART_BYTES + 1].into()).await.unwrap();
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(3400)).await;
        tokio::time::resume();
        upload.finish(Vec::new()).await.unwrap();

        let parts = server.calls("PUT");
        for (part, expected) in [(&parts[0], "secret-1"), (&parts[1], "secret-2")] {
            let proof = [&part.line, part.header("authorization"), part.header("x-amz-security-token")].concat();
            assert!(proof.contains(expected), "{root}: {proof}");
        }
    }
}

#[tokio::test]
async fn an_azure_file_is_deleted_by_its_own_name_and_a_signature_stays_hidden() {
    let server = Server::start(|call| match call.line.split(['/', '?']).nth(2)? {
        "gone" => reply(404, "<Error><Code>BlobNotFound</Code></Error>"),
        "lost" => reply(404, "<Error><Code>ContainerNotFound</Code><Message>None.\nRequestId:1</Message></Error>"),
        _ => reply(202, ""),
    });
    let server = server.await;
    let token = [("adls.sas-token.acme", "?sp=d&sig=dummy+a%2Fb")];
    let storage = Storage::new(&settings(&server.url, &token));
    storage.delete(&format!("{AZURE}/a b/100%")).await.unwrap();
    assert_eq!(server.lines(), ["DELETE /lake/a%20b/100%25?sp=d&sig=dummy%2Ba%2Fb"]);
    storage.delete(&format!("{AZURE}/gone")).await.unwrap();
    let error = storage.delete(&format!("{AZURE}/lost")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().ends_with("ContainerNotFound: None."), "{error}");

    let (_socket, address) = closed_port();
    let storage = Storage::new(&settings(&format!("http://{address}"), &token));
    let file = format!("{AZURE}/x");
    let (read, listed, deleted) = tokio::join!(storage.read(&file), storage.list(&file, ""), storage.delete(&file));
    for error in [read.unwrap_err(), listed.unwrap_err(), deleted.unwrap_err()] {
        assert!(error.kind() == ErrorKind::Outage && !error.to_string().contains("dummy"), "{error}");
    }
}

#[tokio::test]
async fn bad_settings_are_named_before_any_request() {
    let server = Server::start(accept_uploads).await;
    for (root, name, value, expected) in [
        ("gs://lake", "gcs.service.host", "no scheme", "gcs.service.host must read"),
        ("gs://lake", "gcs.oauth2.token", "two\nlines", "line end"),
        ("gs://lake", "gcs.encryption-key", "dummy", "not supported"),
        (AZURE, "adls.connection-string.acme", "AccountName=acme;AccountKey=dummy", "adls.connection-string must"),
        (AZURE, AZURE_KEY, "dummy!", "not Base64"),
        (AZURE, "adls.auth.shared-key.account.name", "other", "the account acme"),
        (AZURE, "adls.sas-token", "dummy", "sig="),
        (AZURE, "adls.token", "two\nlines", "line end"),
    ] {
        let storage = Storage::new(&settings(&server.url, &[(name, value)]));
        let error = storage.write(&format!("{root}/x"), "x".into()).await.unwrap_err();
        let message = error.to_string();
        assert!(
            error.kind() == ErrorKind::Denied && message.contains(expected) && !message.contains("dummy"),
            "{error}"
        );
    }
    assert!(server.lines().is_empty());
}

#[test]
fn a_vended_credential_replaces_ours_for_that_store_only() {
    let mut access = Access::new(properties(&[("adls.sas-token.acme", "sig=ours"), ("gcs.oauth2.token", "ours")]));
    access.add("", properties(&[("adls.token", "vended")]));
    assert_eq!(access.scope("").1.keys().collect::<Vec<_>>(), ["adls.token", "gcs.oauth2.token"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_name_node_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let service = [("hadoop.dfs.ha.namenodes.lake", "a"), ("hadoop.dfs.namenode.rpc-address.lake.a", &address)];
    let error = Storage::new(&properties(&service)).read("hdfs://lake/x").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Outage && error.to_string().ends_with("within 60s"), "{error}");
}
