//! The objects below a prefix, a page at a time.

use std::io;
use std::path::{Path, PathBuf};

use super::client::{Client, RETRIES, retry};
use super::keys::{ListPage, Listed};
use super::{FIRST_REQUEST_TIME, READ_TIME, Url};
use crate::Result;
use crate::error::Context;

/// An object's URL, its name below the prefix, and its size.
type Object = (PathBuf, String, u64);

/// Lists what is below `path`, or returns `None` if nothing is.
pub(crate) fn list(path: &Path) -> Result<Option<impl Iterator<Item = Result<Object>> + use<>>> {
    let url = Url::parse(path)?;
    let (client, prefix) = (Client::of(&url.bucket)?, url.prefix());
    let read_page = move |token: Option<String>, time| -> Result<_> {
        let (path, list) = (url.of_key(&prefix), || client.list(&prefix, token.clone()));
        let ListPage { contents, next_continuation_token: next } =
            retry(RETRIES.time_limit(time), &path, |_| true, list).context("list", &path)?;
        if next.is_some() && next == token {
            return Err(io::Error::other("the server repeats a page")).context("list", &path);
        }
        let objects = contents.into_iter().map(|Listed { key, size }| {
            let name = key.strip_prefix(&prefix).unwrap_or_default();
            (url.of_key(&key), name.to_owned(), size)
        });
        Ok((Vec::from_iter(objects).into_iter(), next))
    };
    let (mut page, mut next) = read_page(None, FIRST_REQUEST_TIME)?;
    let is_any = page.len() > 0 || next.is_some();
    let mut next_object = move || -> Result<_> {
        while page.len() == 0 && next.is_some() {
            (page, next) = read_page(next.take(), READ_TIME)?;
        }
        Ok(page.next())
    };
    Ok(is_any.then(|| std::iter::from_fn(move || next_object().transpose())))
}
