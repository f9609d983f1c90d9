//! The storage behind an archive's URL. It can list, read and create, and neither overwrite nor delete.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Error, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode, PutPayload, RetryConfig,
};
use url::Url;

use super::error::ArchiveError;
use super::piece::Piece;
use crate::model::prose::{printable, quoted};

/// The crate's default of 10 would keep a person waiting for a wrong address.
const RETRIES: usize = 4;

#[derive(Clone)]
pub struct Bucket {
    pub url: String,
    store: Arc<dyn ObjectStore>,
}

/// What a bucket holds.
#[derive(Default, PartialEq)]
pub struct Listing {
    pub pieces: BTreeSet<Piece>,
    /// The names of all other objects.
    pub others: BTreeSet<String>,
}

impl Listing {
    pub fn last_receipt(&self) -> Option<u64> {
        self.pieces.iter().rev().find_map(|piece| match piece {
            Piece::Receipt(number) => Some(*number),
            _ => None,
        })
    }
}

impl Bucket {
    /// Takes credentials from the cloud's usual variables, or else from its workload identity.
    pub fn open(url: &str) -> Result<Self, ArchiveError> {
        let not_an_archive = || {
            ArchiveError::Unusable(format!(
                "{} is not a URL such as s3://bucket/folder, gs://bucket/folder, \
                 az://container/folder or file:///absolute/path",
                quoted(url)
            ))
        };
        // A URL's parser takes `file:folder` for `/folder`.
        let parsed =
            Url::parse(url).ok().filter(|_| url.contains("://")).ok_or_else(not_an_archive)?;
        if parsed.password().is_some() || parsed.query().is_some() || parsed.fragment().is_some() {
            let problem = "the archive's URL may have no password, query or fragment; credentials \
                           come from the environment";
            return Err(ArchiveError::Unusable(problem.to_owned()));
        }
        let (_, folder) = ObjectStoreScheme::parse(&parsed).map_err(|_| not_an_archive())?;
        let retry = RetryConfig { max_retries: RETRIES, ..RetryConfig::default() };
        let store: Result<Box<dyn ObjectStore>, Error> = match parsed.scheme() {
            "file" => Ok(Box::new(LocalFileSystem::new().with_fsync(true))),
            "s3" => boxed(AmazonS3Builder::from_env().with_url(url).with_retry(retry).build()),
            "gs" => {
                boxed(GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry).build())
            }
            "az" => {
                boxed(MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry).build())
            }
            _ => return Err(not_an_archive()),
        };
        let store = store.map_err(|error| failure("open", url, &error))?;
        Ok(Self { url: url.to_owned(), store: Arc::new(PrefixStore::new(store, folder)) })
    }

    /// Lists until nothing changes. A list takes several requests, so while a run writes, one can have
    /// a receipt and lack a piece that came before it.
    pub(super) async fn list_steadily(&self) -> Result<Listing, ArchiveError> {
        let mut listing = self.list().await?;
        for _ in 0..RETRIES {
            let earlier = std::mem::replace(&mut listing, self.list().await?);
            if earlier == listing {
                break;
            }
        }
        Ok(listing)
    }

    pub(super) async fn list(&self) -> Result<Listing, ArchiveError> {
        let (mut listing, mut objects) = (Listing::default(), self.store.list(None));
        let failed = |error| failure("list", &self.url, &error);
        while let Some(object) = objects.try_next().await.map_err(failed)? {
            let name = object.location.as_ref();
            match Piece::parse(name) {
                Some(piece) => drop(listing.pieces.insert(piece)),
                // A cloud's console makes an empty object for each folder.
                None if object.size == 0
                    && ["", "journal", "receipts", "focus"].contains(&name) => {}
                None => drop(listing.others.insert(printable(name))),
            }
        }
        Ok(listing)
    }

    pub(super) async fn read(&self, piece: &Piece) -> Result<Vec<u8>, ArchiveError> {
        let read = async { self.store.get(&path_of(piece)).await?.bytes().await };
        match read.await {
            Ok(bytes) => Ok(bytes.into()),
            Err(Error::NotFound { .. }) => Err(ArchiveError::missing(piece)),
            Err(error) => Err(failure(&format!("read {piece} in"), &self.url, &error)),
        }
    }

    /// Stores the piece whole or not at all. Fails with [`ArchiveError::Taken`] if it exists.
    pub(super) async fn create(&self, piece: &Piece, bytes: Vec<u8>) -> Result<(), ArchiveError> {
        let payload = PutPayload::from(bytes);
        match self.store.put_opts(&path_of(piece), payload, PutMode::Create.into()).await {
            Ok(_) => Ok(()),
            Err(Error::AlreadyExists { .. }) => Err(ArchiveError::Taken(piece.clone())),
            Err(error) => Err(failure(&format!("write {piece} to"), &self.url, &error)),
        }
    }
}

fn boxed(store: Result<impl ObjectStore, Error>) -> Result<Box<dyn ObjectStore>, Error> {
    Ok(Box::new(store?))
}

fn path_of(piece: &Piece) -> Path {
    Path::from(piece.to_string())
}

fn failure(action: &str, url: &str, error: &Error) -> ArchiveError {
    let mut causes = vec![error.to_string()];
    let sources = std::iter::successors(std::error::Error::source(error), |it| it.source());
    // The crate's message leaves out the innermost cause, such as a refused connection.
    causes.extend(
        sources.last().map(ToString::to_string).filter(|it| !error.to_string().contains(it)),
    );
    ArchiveError::Unusable(printable(&format!("cannot {action} {url}: {}", causes.join(": "))))
}
