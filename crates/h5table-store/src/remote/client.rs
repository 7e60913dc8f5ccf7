//! Fetches ranges of one object over HTTP or S3.

use std::io;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, ClientOptions, GetOptions, HeaderMap, HeaderValue, ObjectStore, RetryConfig,
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::runtime::{Builder, Handle};
use url::Url;

use super::Version;
use crate::process::{self, ForkGeneration};
use crate::{Error, ErrorKind, Result};

const CONCURRENT_REQUESTS: usize = 16;
const MAX_RETRIES: usize = 4;

#[derive(Clone)]
pub struct Client {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

/// The threads that do all requests, so that callers may be on any thread, even an asynchronous one.
fn get_runtime() -> Result<Handle> {
    static RUNTIME: Mutex<Option<(ForkGeneration, Handle)>> = Mutex::new(None);
    let _guard = process::lock();
    let mut slot = RUNTIME.lock();
    if let Some((_, handle)) =
        slot.as_ref().filter(|(fork_generation, _)| !fork_generation.is_inherited())
    {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("h5table-network")
        .enable_all()
        .build()?;
    // Never dropped: a forked child has none of its threads to stop.
    let handle = Box::leak(Box::new(runtime)).handle().clone();
    *slot = Some((ForkGeneration::now(), handle.clone()));
    Ok(handle)
}

/// Converts `error` without its source, URL or response body, which may contain credentials.
fn convert_error(error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, NotSupported, PermissionDenied, Unauthenticated};
    let failure = |kind, cause: &str| Error::new(ErrorKind::Io(kind), cause);
    match error {
        NotFound { .. } => return failure(io::ErrorKind::NotFound, "the server has no such file"),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            return failure(
                io::ErrorKind::PermissionDenied,
                "the server refused access; check the credentials",
            );
        }
        NotSupported { .. } => {
            return Error::new(ErrorKind::Unsupported, "the server does not answer range requests");
        }
        _ => {}
    }
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let root_cause = causes.last().map(ToString::to_string).unwrap_or_default();
    // A response's body follows its status, after a second colon.
    let safe_parts: Vec<_> =
        root_cause.split(": ").take(2).take_while(|part| !part.contains(['/', '<', '"'])).collect();
    failure(
        io::ErrorKind::Other,
        format!("the request failed: {}", safe_parts.join(": ")).trim_end_matches([':', ' ']),
    )
}

/// Moves a user name and password out of the URL, into a header.
fn extract_basic_auth(url: &mut Url) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if !url.username().is_empty() || url.password().is_some() {
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let credentials =
            BASE64_STANDARD.encode(percent_decode_str(&credentials).collect::<Vec<_>>());
        if let Ok(mut value) = HeaderValue::try_from(format!("Basic {credentials}")) {
            value.set_sensitive(true);
            headers.insert("authorization", value);
        }
        let _ = url.set_username("").and(url.set_password(None));
    }
    headers
}

impl Client {
    pub fn new(url: &Url) -> Result<Self> {
        let retry = RetryConfig {
            max_retries: MAX_RETRIES,
            retry_timeout: Duration::from_secs(60),
            ..Default::default()
        };
        if url.scheme() == "s3" {
            let path = Path::from_url_path(url.path())
                .map_err(|_| Error::new(ErrorKind::Unsupported, "not a valid key"))?;
            let mut builder = AmazonS3Builder::from_env()
                .with_bucket_name(url.host_str().unwrap_or_default())
                .with_retry(retry);
            // Naming an endpoint without TLS implies consent to plain HTTP.
            let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint]
                .map(|key| builder.get_config_value(&key));
            if endpoints.iter().flatten().any(|endpoint| endpoint.starts_with("http://")) {
                builder = builder
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
            }
            return Ok(Self { store: Arc::new(builder.build().map_err(convert_error)?), path });
        }
        let mut url = url.clone();
        let options = ClientOptions::new()
            .with_allow_http(url.scheme() == "http")
            .with_default_headers(extract_basic_auth(&mut url));
        let store =
            HttpBuilder::new().with_url(url).with_retry(retry).with_client_options(options).build();
        Ok(Self { store: Arc::new(store.map_err(convert_error)?), path: Path::default() })
    }

    async fn get(self, range: Range<u64>) -> object_store::Result<(Version, Bytes)> {
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let response = self.store.get_opts(&self.path, options).await?;
        let meta = &response.meta;
        let version = Version {
            size: meta.size,
            tag: meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string()),
        };
        Ok((version, response.bytes().await?))
    }

    /// Fetches the ranges concurrently. The last may reach past the end of the object.
    pub fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<(Version, Bytes)>> {
        let (client, (sender, receiver)) = (self.clone(), mpsc::channel());
        let requests = futures::stream::iter(ranges).map(move |range| client.clone().get(range));
        let task = get_runtime()?.spawn(async move {
            sender.send(requests.buffered(CONCURRENT_REQUESTS).try_collect().await).is_ok()
        });
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(responses) => return responses.map_err(convert_error),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    crate::process::check_interrupt().inspect_err(|_| task.abort())?
                }
                Err(_) => return Err(io::Error::other("the request failed").into()),
            }
        }
    }
}
