//! Files on web servers. They have no directories, and cannot be written.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector};
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use url::{Position, Url};

use super::aws_config::is_true;
use super::block::ObjectLocation;
use super::client::create_retry_config;
use super::error::convert_error;
use super::transport::{Connector, install_crypto_provider};
use crate::storage::location::reveal_url;
use crate::sys::threads::lock_ignoring_poison;

/// The variable that permits `http://`, as it does for the endpoint of a store.
const ALLOW_HTTP_VARIABLE: &str = "AWS_ALLOW_HTTP";

/// Returns the client for the file at `path`, a URL that may be [concealed](reveal_url).
pub fn locate_file(path: &Path) -> io::Result<ObjectLocation> {
    if cfg!(test) {
        return Err(io::Error::other("a unit test must not create an HTTP client"));
    }
    let mut url = reveal_url(&path.to_string_lossy())
        .ok_or_else(|| io::Error::other("the URL's query is unknown to this process"))
        .and_then(|url| Url::parse(&url).map_err(io::Error::other))?;
    let client = get_client(&url)?;
    _ = (url.set_username(""), url.set_password(None));
    let builder = HttpBuilder::new().with_url(url).with_retry(create_retry_config());
    let store = builder.with_http_connector(SharedClient(client)).build().map_err(convert_error)?;
    Ok(ObjectLocation { store: Arc::new(store), key: Key::ROOT })
}

/// Returns the connection pool for the host and the credentials of `url`.
fn get_client(url: &Url) -> io::Result<HttpClient> {
    static CLIENTS: Mutex<BTreeMap<String, HttpClient>> = Mutex::new(BTreeMap::new());
    let (mut clients, origin) = (lock_ignoring_poison(&CLIENTS), &url[..Position::BeforePath]);
    if let Some(client) = clients.get(origin) {
        return Ok(client.clone());
    }
    let allows_http = std::env::var(ALLOW_HTTP_VARIABLE).is_ok_and(|value| is_true(&value));
    if url.scheme() == "http" && !allows_http {
        let message =
            format!("HTTP is not encrypted: use https, or set {ALLOW_HTTP_VARIABLE}=true");
        return Err(io::Error::other(message));
    }
    let mut options = ClientOptions::new().with_allow_http(allows_http);
    if !url.username().is_empty() || url.password().is_some() {
        install_crypto_provider();
        // Only a request builder converts the userinfo to an `Authorization` header.
        let request = reqwest::Client::builder().build().and_then(|it| it.get(url.clone()).build());
        let request = request.map_err(|error| io::Error::other(error.without_url()))?;
        options = options.with_default_headers(request.headers().clone());
    }
    let client = Connector.connect(&options).map_err(convert_error)?;
    Ok(clients.entry(origin.to_owned()).or_insert(client).clone())
}

#[derive(Debug)]
struct SharedClient(HttpClient);

impl HttpConnector for SharedClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}
