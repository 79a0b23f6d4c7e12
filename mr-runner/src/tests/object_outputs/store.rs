//! An in-memory store that lists its incomplete uploads, and injects a fault at a chosen request.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, io, thread};

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::memory::InMemory;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartId, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};

use crate::storage::object_store::commit::incomplete_uploads::{
    IncompleteUpload, UploadLister, UploadPage,
};
use crate::storage::object_store::runtime::block_on;

pub enum Fault {
    /// This and all later requests fail, as if the process were killed before it.
    Kill,
    /// The request fails without an effect.
    Reset,
    /// The request takes effect, and its response is lost.
    LostResponse,
    /// The request waits until the function has returned.
    Pause(Box<dyn FnOnce() + Send>),
}

/// How the store treats a conditional put.
#[derive(Clone, Copy, Default)]
pub enum ConditionSupport {
    #[default]
    Enforced,
    Ignored,
    Rejected,
}

#[derive(Default)]
pub struct State {
    /// The fault, and the number of requests before it. It is taken when it occurs.
    pub fault: Option<(usize, Fault)>,
    pub is_killed: bool,
    pub conditions: ConditionSupport,
    /// The key and the chunk sizes of each incomplete upload, by ID.
    pub uploads: BTreeMap<MultipartId, (Key, BTreeMap<usize, usize>)>,
    pub max_chunk_count: usize,
}

#[derive(Clone, Default)]
pub struct TestStore {
    objects: Arc<InMemory>,
    pub state: Arc<Mutex<State>>,
}

impl TestStore {
    pub fn list_keys(&self) -> Vec<String> {
        let keys = self.objects.list(None).map_ok(|object| object.location.to_string());
        block_on(async { Ok(keys.try_collect().await.unwrap()) }).unwrap()
    }

    async fn send<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let fault = {
            let mut state = self.state.lock().unwrap();
            let fault = state.fault.take_if(|(remaining_count, _)| *remaining_count == 0);
            state.fault.iter_mut().for_each(|(remaining_count, _)| *remaining_count -= 1);
            state.is_killed |= matches!(fault, Some((_, Fault::Kill)));
            if state.is_killed { Some(Fault::Kill) } else { fault.map(|(_, fault)| fault) }
        };
        let cause = io::Error::other("injected fault");
        let kind = match fault {
            None => return request.await,
            Some(Fault::Pause(function)) => {
                let (sender, receiver) = tokio::sync::oneshot::channel();
                thread::spawn(move || {
                    function();
                    sender.send(())
                });
                receiver.await.unwrap();
                return request.await;
            }
            Some(Fault::Kill) => HttpErrorKind::InvalidRequest,
            Some(Fault::Reset) => HttpErrorKind::Interrupted,
            Some(Fault::LostResponse) => {
                _ = request.await;
                HttpErrorKind::Interrupted
            }
        };
        Err(Error::Generic { store: "test", source: Box::new(HttpError::new(kind, cause)) })
    }

    /// Repeats a failed read once, as the client of a real store does.
    async fn send_read<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T> {
        if let result @ (Ok(_) | Err(Error::NotFound { .. })) = self.send(request()).await {
            return result;
        }
        self.send(request()).await
    }

    /// Removes an upload, and returns the sizes of its chunks.
    fn take_upload(&self, id: &MultipartId) -> Result<Vec<usize>> {
        let upload = self.state.lock().unwrap().uploads.remove(id);
        Ok(upload.ok_or_else(create_no_such_upload_error)?.1.into_values().collect())
    }
}

fn create_no_such_upload_error() -> Error {
    Error::NotFound { path: String::new(), source: "NoSuchUpload".into() }
}

impl fmt::Debug for TestStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Display for TestStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("TestStore")
    }
}

#[async_trait]
impl ObjectStore for TestStore {
    async fn put_opts(
        &self,
        key: &Key,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        let conditions = self.state.lock().unwrap().conditions;
        match conditions {
            ConditionSupport::Ignored => options.mode = PutMode::Overwrite,
            ConditionSupport::Rejected if options.mode != PutMode::Overwrite => {
                return Err(Error::NotSupported { source: "not implemented".into() });
            }
            _ => {}
        }
        self.send(self.objects.put_opts(key, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.send(self.objects.put_multipart_opts(key, options)).await
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        self.send_read(|| self.objects.get_opts(key, options.clone())).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Key>>,
    ) -> BoxStream<'static, Result<Key>> {
        let store = self.clone();
        let delete = move |key: Key| {
            let store = store.clone();
            async move { store.send(store.objects.delete(&key)).await.map(|()| key) }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned());
        let objects = async move {
            store.send_read(|| async { Ok(store.objects.list(prefix.as_ref())) }).await
        };
        stream::once(objects).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.send(self.objects.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, source: &Key, target: &Key, options: CopyOptions) -> Result<()> {
        self.send(self.objects.copy_opts(source, target, options)).await
    }
}

#[async_trait]
impl MultipartStore for TestStore {
    async fn create_multipart(&self, key: &Key) -> Result<MultipartId> {
        self.send(async {
            let id = self.objects.create_multipart(key).await?;
            self.state.lock().unwrap().uploads.insert(id.clone(), (key.clone(), BTreeMap::new()));
            Ok(id)
        })
        .await
    }

    async fn put_part(
        &self,
        key: &Key,
        id: &MultipartId,
        index: usize,
        payload: PutPayload,
    ) -> Result<PartId> {
        self.send(async {
            let len = payload.content_length();
            let result = self.objects.put_part(key, id, index, payload).await;
            let mut state = self.state.lock().unwrap();
            state.uploads.get_mut(id).ok_or_else(create_no_such_upload_error)?.1.insert(index, len);
            state.max_chunk_count = state.max_chunk_count.max(index + 1);
            result
        })
        .await
    }

    async fn complete_multipart(
        &self,
        key: &Key,
        id: &MultipartId,
        chunks: Vec<PartId>,
    ) -> Result<PutResult> {
        self.send(async {
            let sizes = self.take_upload(id)?;
            assert_eq!(sizes.len(), chunks.len());
            assert!(sizes[..sizes.len() - 1].iter().all(|&size| size >= 5 << 20), "{sizes:?}");
            self.objects.complete_multipart(key, id, chunks).await
        })
        .await
    }

    async fn abort_multipart(&self, key: &Key, id: &MultipartId) -> Result<()> {
        self.send(async {
            self.take_upload(id)?;
            self.objects.abort_multipart(key, id).await
        })
        .await
    }
}

#[async_trait]
impl UploadLister for TestStore {
    /// Returns pages of three uploads.
    async fn list_page(&self, prefix: &str, previous: Option<&UploadPage>) -> Result<UploadPage> {
        self.send(async {
            let (state, marker) =
                (self.state.lock().unwrap(), previous.map(|it| &it.next_upload_id_marker));
            let uploads = state
                .uploads
                .iter()
                .filter(|(id, (key, _))| Some(*id) > marker && key.as_ref().starts_with(prefix));
            let uploads = Vec::from_iter(uploads.take(3).map(|(id, (key, _))| IncompleteUpload {
                key: key.to_string(),
                upload_id: id.clone(),
            }));
            let next_upload_id_marker =
                uploads.last().map(|it| it.upload_id.clone()).unwrap_or_default();
            Ok(UploadPage {
                is_truncated: uploads.len() == 3,
                uploads,
                next_upload_id_marker,
                ..UploadPage::default()
            })
        })
        .await
    }
}
