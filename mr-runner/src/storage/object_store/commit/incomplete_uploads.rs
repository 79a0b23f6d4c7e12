//! `ListMultipartUploads`, which the `object_store` crate lacks.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
};
use object_store::path::Path as Key;
use object_store::signer::{SignedUrlOptions, Signer};
use reqwest::Method;
use serde::Deserialize;

use super::requests::{abort_upload, run_concurrently, send_with_retries};
use crate::storage::object_store::client::Bucket;
use crate::storage::object_store::error::{TRANSIENT, convert_error};
use crate::storage::object_store::transport::Connector;
use crate::storage::object_store::url::ObjectUrl;

/// The validity of a signed URL, which is used at once. It allows for clock skew.
const SIGNATURE_LIFETIME: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
pub struct IncompleteUpload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UploadPage {
    #[serde(rename = "Upload")]
    pub uploads: Vec<IncompleteUpload>,
    pub is_truncated: bool,
    pub next_key_marker: String,
    pub next_upload_id_marker: String,
}

/// Lists the incomplete multipart uploads of a bucket.
#[async_trait]
pub trait UploadLister: Send + Sync {
    /// Returns the page after `previous` of the uploads whose keys start with `prefix`.
    async fn list_page(
        &self,
        prefix: &str,
        previous: Option<&UploadPage>,
    ) -> object_store::Result<UploadPage>;
}

/// Returns the uploads whose keys start with `prefix`, or `None` if the store or the credentials do
/// not allow that.
pub async fn list_uploads(
    bucket: &Bucket,
    prefix: &str,
) -> io::Result<Option<Vec<IncompleteUpload>>> {
    let Some(lister) = &bucket.upload_lister else { return Ok(None) };
    let (mut uploads, mut previous) = (Vec::new(), None::<UploadPage>);
    loop {
        let mut page = match send_with_retries(|| lister.list_page(prefix, previous.as_ref())).await
        {
            Err(error) if error.kind() != TRANSIENT => {
                tracing::warn!("incomplete uploads cannot be listed, so they are not aborted");
                return Ok(None);
            }
            page => page?,
        };
        uploads.append(&mut page.uploads);
        let get_markers =
            |page: &UploadPage| (page.next_key_marker.clone(), page.next_upload_id_marker.clone());
        if !page.is_truncated || previous.as_ref().map(get_markers) == Some(get_markers(&page)) {
            return Ok(Some(uploads));
        }
        previous = Some(page);
    }
}

/// Aborts all uploads below `directory`, if they can be listed.
pub async fn abort_uploads_below(directory: &ObjectUrl) -> io::Result<()> {
    let uploads = list_uploads(&directory.bucket, &format!("{}/", directory.key)).await?;
    run_concurrently(uploads.iter().flatten().map(async |upload| {
        let key = Key::parse(&upload.key).map_err(|error| convert_error(error.into()))?;
        abort_upload(&ObjectUrl { key, ..directory.clone() }, &upload.upload_id).await
    }))
    .await
}

/// Creates the lister of the bucket of `signer`. As in the bucket's own client, the environment
/// variables with `variable_prefix` configure its connections.
pub fn create_upload_lister(
    signer: impl Signer,
    variable_prefix: &str,
) -> Option<Arc<dyn UploadLister>> {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str()?.strip_prefix(variable_prefix)?.to_ascii_lowercase();
        Some((key.parse().ok()?, value.into_string().ok()?))
    });
    let options = settings
        .fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value));
    let client = LazyLock::new(Box::new(move || Connector.connect(&options).ok()) as Box<_>);
    Some(Arc::new(SignedUploadLister { signer: Box::new(signer), client }))
}

/// Sends the request to a signed URL. S3 and the XML API of Google Cloud Storage share its format.
struct SignedUploadLister {
    signer: Box<dyn Signer>,
    /// Most runs only read, and loading the root certificates takes milliseconds.
    client: LazyLock<Option<HttpClient>, Box<dyn Fn() -> Option<HttpClient> + Send>>,
}

#[async_trait]
impl UploadLister for SignedUploadLister {
    async fn list_page(
        &self,
        prefix: &str,
        previous: Option<&UploadPage>,
    ) -> object_store::Result<UploadPage> {
        let mut query = vec![("uploads", ""), ("prefix", prefix)];
        if let Some(page) = previous {
            query.push(("key-marker", &page.next_key_marker));
            query.push(("upload-id-marker", &page.next_upload_id_marker));
        }
        let (options, root) = (SignedUrlOptions::new().with_query(query), Key::default());
        let url = self.signer.signed_url_opts(Method::GET, &root, SIGNATURE_LIFETIME, &options);
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.await?.as_str().parse().map_err(wrap_error)?;
        let client = self.client.as_ref();
        let client =
            client.ok_or_else(|| wrap_error(io::Error::other("cannot create a client")))?;
        let response = client.execute(request).await.map_err(wrap_error)?;
        let status = response.status();
        if !status.is_success() {
            let cause = io::Error::other(format!("the server responded {status}"));
            return Err(match status.as_u16() {
                408 | 429 | 500 | 502.. => {
                    wrap_error(HttpError::new(HttpErrorKind::Request, cause))
                }
                _ => wrap_error(cause),
            });
        }
        let body = response.into_body().bytes().await.map_err(wrap_error)?;
        quick_xml::de::from_reader(&*body).map_err(wrap_error)
    }
}

fn wrap_error(source: impl std::error::Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic { store: "ListMultipartUploads", source: Box::new(source) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_the_escaped_characters_of_its_keys() {
        let xml = r#"<?xml version="1.0" encoding="UTF-8"?>
            <ListMultipartUploadsResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
              <Bucket>b</Bucket><KeyMarker/><NextKeyMarker>t/b</NextKeyMarker>
              <NextUploadIdMarker>2</NextUploadIdMarker><IsTruncated>true</IsTruncated>
              <Upload><Key>t/a &amp; é+%20</Key><UploadId>1</UploadId><Owner><ID>x</ID></Owner></Upload>
              <Upload><Key>t/b</Key><UploadId>2</UploadId></Upload>
            </ListMultipartUploadsResult>"#;
        let page: UploadPage = quick_xml::de::from_str(xml).unwrap();
        let uploads = Vec::from_iter(page.uploads.iter().map(|it| (&*it.key, &*it.upload_id)));
        assert_eq!(uploads, [("t/a & é+%20", "1"), ("t/b", "2")]);
        assert!(page.is_truncated);
        assert_eq!((&*page.next_key_marker, &*page.next_upload_id_marker), ("t/b", "2"));
    }
}
