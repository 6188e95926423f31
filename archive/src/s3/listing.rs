//! The objects below a prefix, a page at a time.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use object_store::path::Path as Key;

use super::client::{Client, RETRIES, retry};
use super::{FIRST_REQUEST_TIME, READ_TIME, Url};
use crate::Result;
use crate::error::Context;

pub(crate) struct Listing {
    client: Client,
    url: Url,
    page: std::vec::IntoIter<(Key, u64)>,
    next_page: Option<String>,
}

impl Listing {
    /// Lists what is below `path`, or returns `None` if nothing is.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        let url = Url::parse(path)?;
        let client = Client::of(&url.bucket)?;
        let mut listing = Self { client, url, page: <_>::default(), next_page: None };
        listing.read_page(FIRST_REQUEST_TIME)?;
        Ok((listing.page.len() > 0 || listing.next_page.is_some()).then_some(listing))
    }

    /// The next object's URL, its name below the prefix, and its size.
    pub(crate) fn next(&mut self) -> Result<Option<(PathBuf, String, u64)>> {
        while self.page.len() == 0 && self.next_page.is_some() {
            self.read_page(READ_TIME)?;
        }
        Ok(self.page.next().map(|(key, size)| {
            let name = key.as_ref().strip_prefix(&self.url.prefix()).unwrap_or_default();
            (self.url.of_key(key.as_ref()), name.to_owned(), size)
        }))
    }

    fn read_page(&mut self, time: Duration) -> Result<()> {
        let prefix = self.url.prefix();
        let (path, list) =
            (self.url.of_key(&prefix), || self.client.list(&prefix, self.next_page.clone()));
        let (keys, token) =
            retry(RETRIES.time_limit(time), &path, |_| true, list).context("list", &path)?;
        if token.is_some() && token == self.next_page {
            return Err(io::Error::other("the server repeats a page")).context("list", &path);
        }
        (self.page, self.next_page) = (keys.into_iter(), token);
        Ok(())
    }
}
