//! Takes the place of `tls` in a build without that feature.

use std::io;
use std::time::Duration;

use super::TlsConfig;
use crate::Error;
use crate::hook::{Dial, Transport};
use crate::settings::SettingError;

pub(crate) async fn encrypt(
    _: Box<dyn Transport>,
    _: &Dial,
    _: &TlsConfig,
    _: Duration,
) -> Result<Box<dyn Transport>, Error> {
    let problem = "TLS is not built in; build with the cargo feature `tls`, or give a hook that \
                   returns an encrypted link";
    Err(SettingError::new("security.protocol", problem).into())
}

pub(crate) fn refusal(_: &io::Error) -> Option<String> {
    None
}
