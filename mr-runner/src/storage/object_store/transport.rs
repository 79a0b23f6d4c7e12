//! The HTTP transport of all clients.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};
use rustls::crypto::{CryptoProvider, ring};

use super::error::describe_root_cause;
use super::runtime::add_to_counter;

/// Maximum time without a byte from the server. It replaces the crate's limit on the duration of a
/// whole request, which concurrent transfers exceed on a slow link.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Number of failed connections that are retried while an endpoint has never responded.
const MAX_INITIAL_RETRIES: u32 = 3;
/// Names the region of a bucket when S3 redirects a request for it.
const REGION_HEADER: &str = "x-amz-bucket-region";

/// Selects ring for TLS, unless the program has installed a provider.
pub fn install_crypto_provider() {
    if CryptoProvider::get_default().is_none() {
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let provider = ring::default_provider();
        // It fails only if another thread has just installed one.
        _ = provider.install_default();
    }
}

/// Creates clients that count their requests, and whose errors name the host.
#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        install_crypto_provider();
        let is_default =
            |key| options.get_config_value(&key) == ClientOptions::new().get_config_value(&key);
        let mut options = options.clone();
        if is_default(ClientConfigKey::Timeout) && is_default(ClientConfigKey::ReadTimeout) {
            options = options.with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
        }
        let client = ReqwestConnector::default().connect(&options)?;
        let (has_responded, failure_count) = Default::default();
        Ok(HttpClient::new(Transport { client, has_responded, failure_count }))
    }
}

#[derive(Debug)]
struct Transport {
    client: HttpClient,
    has_responded: AtomicBool,
    failure_count: AtomicU32,
}

impl Transport {
    /// Names the host in `error`. An endpoint that has never responded is probably misconfigured,
    /// so its errors soon get a kind that is not retried.
    fn convert_failure(&self, error: &HttpError, host: &str) -> HttpError {
        let is_permanent = !self.has_responded.load(Relaxed)
            && match error.kind() {
                HttpErrorKind::Connect => {
                    self.failure_count.fetch_add(1, Relaxed) >= MAX_INITIAL_RETRIES
                }
                kind => kind == HttpErrorKind::Timeout,
            };
        let kind = if is_permanent { HttpErrorKind::InvalidRequest } else { error.kind() };
        let message = format!("the request to {host} failed: {}", describe_root_cause(error));
        HttpError::new(kind, io::Error::other(message))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        add_to_counter("storage.requests", 1);
        if let len @ 1.. = request.body().content_length() {
            add_to_counter("storage.bytes_written", len as u64);
        }
        let authority = request.uri().authority().cloned();
        let response = self.client.execute(request).await.map_err(|error| {
            let authority = authority.as_ref().map_or("", |it| it.as_str());
            self.convert_failure(&error, authority.rsplit('@').next().unwrap_or_default())
        })?;
        self.has_responded.store(true, Relaxed);
        if response.status() == 301
            && let Some(Ok(region)) = response.headers().get(REGION_HEADER).map(|it| it.to_str())
        {
            let message = format!("the bucket is in another region: set AWS_REGION={region}");
            return Err(HttpError::new(HttpErrorKind::InvalidRequest, io::Error::other(message)));
        }
        Ok(response)
    }
}
