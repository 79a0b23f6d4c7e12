//! The clients of buckets. They are created on first use, and shared by all runs of the process.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::AmazonS3;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use super::aws_config;
use super::commit::incomplete_uploads::{UploadLister, create_upload_lister};
use super::error::convert_error;
use super::runtime::block_on_cancellable;
use super::transport::Connector;
use crate::sys::threads::lock_ignoring_poison;

/// The clients by `scheme://name`.
pub(super) static BUCKETS: Mutex<BTreeMap<String, Arc<Bucket>>> = Mutex::new(BTreeMap::new());

/// The interfaces of one bucket's client.
pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    pub multipart: Arc<dyn MultipartStore>,
    pub pages: Arc<dyn PaginatedListStore>,
    /// `None` for Azure, whose uncommitted blocks expire after a week.
    pub upload_lister: Option<Arc<dyn UploadLister>>,
}

impl Bucket {
    fn new(store: impl ObjectStore + MultipartStore + PaginatedListStore) -> Self {
        let store = Arc::new(store);
        Self { multipart: store.clone(), pages: store.clone(), store, upload_lister: None }
    }
}

/// Returns the client of the bucket `scheme://name`.
pub(super) fn get_bucket(scheme: &str, name: &str) -> io::Result<Arc<Bucket>> {
    let url = format!("{scheme}://{name}");
    let mut buckets = lock_ignoring_poison(&BUCKETS);
    if let Some(bucket) = buckets.get(&url) {
        return Ok(bucket.clone());
    }
    if cfg!(test) {
        return Err(io::Error::other("a unit test must serve its bucket from memory"));
    }
    let bucket = Arc::new(create_bucket(scheme, name)?);
    Ok(buckets.entry(url).or_insert(bucket).clone())
}

fn create_bucket(scheme: &str, name: &str) -> io::Result<Bucket> {
    let retry = create_retry_config();
    match scheme {
        "s3" => {
            let builder = aws_config::create_builder(&aws_config::read_environment())?;
            let is_signed = !aws_config::is_unsigned(&builder);
            let builder = builder.with_bucket_name(name).with_retry(retry);
            let store = builder.with_http_connector(Connector).build();
            store.iter().filter(|_| is_signed).try_for_each(check_credentials)?;
            store.map(|store| Bucket {
                // Signing a URL would search for credentials.
                upload_lister: create_upload_lister(store.clone(), "AWS_").filter(|_| is_signed),
                ..Bucket::new(store)
            })
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name);
            let store = builder.with_retry(retry).with_http_connector(Connector).build();
            store.map(|store| Bucket {
                upload_lister: create_upload_lister(store.clone(), "GOOGLE_"),
                ..Bucket::new(store)
            })
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_container_name(name);
            let store = builder.with_retry(retry).with_http_connector(Connector).build();
            store.map(Bucket::new)
        }
        _ => return Err(io::Error::other(format!("{scheme} URLs can only name input files"))),
    }
    .map_err(convert_error)
}

/// Fails if the last source of credentials, the instance's or the container's role, has none.
fn check_credentials(store: &AmazonS3) -> io::Result<()> {
    block_on_cancellable(async {
        store.credentials().get_credential().await.map(drop).map_err(|error| {
            io::Error::other(format!(
                "found no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket (for a role, {})",
                convert_error(error)
            ))
        })
    })
}

/// Ten retries with jittered backoff, which take about 3 s in total.
pub(super) fn create_retry_config() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, ..RetryConfig::default() }
}
