//! The HTTP client under `object_store`. The one that comes with it compiles C.
//!
//! Every failure that is worth a retry leaves here as an [`HttpError`]: those of the connection, and
//! the replies that say "later".

use std::error::Error;
use std::io;
use std::time::Duration;

use async_trait::async_trait;
use http_body_util::{BodyExt, Limited};
use hyper::{Method, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpResponseBody, HttpService,
};

use super::connector::Connector;
use super::keys::{ListPage, UnusualKey};

/// S3 closes a connection that has been idle for about 20 s.
const IDLE_TIME: Duration = Duration::from_secs(15);
/// The most of a reply that is not an object. A page of a listing takes under 2 MiB.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_QUOTED_CHARS: usize = 300;

#[derive(Clone, Debug)]
pub(super) struct Http(Client<Connector, HttpRequestBody>);

/// Marks a request whose reply is an object, and so may have any length.
#[derive(Clone, Copy)]
pub(super) struct Download;

impl Http {
    pub(super) fn new() -> Self {
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME);
        Self(client.build(Connector))
    }
}

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Http {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_download =
            request.method() == Method::GET && request.extensions().get::<Download>().is_some();
        let host = request.uri().authority().map(|host| host.to_string()).unwrap_or_default();
        let is_listing = request.extensions().get::<ListPage>().is_some();
        if let Some(key) = request.extensions_mut().remove::<UnusualKey>() {
            key.apply(&mut request).map_err(|error| failed(&host, &*error))?;
        }
        let reply = self.0.request(request).await;
        let (mut head, body) = reply.map_err(|error| failed(&host, &error))?.into_parts();
        if is_download && head.status.is_success() {
            let body = body.map_err(move |error| failed(&host, &error));
            return Ok(HttpResponse::from_parts(head, HttpResponseBody::new(body)));
        }
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| failed(&host, &*error))?.to_bytes();
        if is_listing
            && head.status.is_success()
            && let Ok(page) = quick_xml::de::from_reader::<_, ListPage>(&body[..])
        {
            head.extensions.insert(page);
            return Ok(HttpResponse::from_parts(head, ListPage::EMPTY_XML.to_owned().into()));
        }
        if head.status.is_success() {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
        let text = String::from_utf8_lossy(&body);
        let [code, message] = ["Code", "Message"].map(|name| element(&text, name));
        let summary = format!("{code:.MAX_QUOTED_CHARS$} {message:.MAX_QUOTED_CHARS$}");
        if is_retriable(head.status, code) {
            let problem = format!("it answered {}: {}", head.status, summary.trim());
            return Err(failed(&host, &io::Error::other(problem)));
        }
        // The rest of an error's XML can quote the request, with its session token.
        Ok(HttpResponse::from_parts(head, summary.trim().to_owned().into()))
    }
}

fn is_retriable(status: StatusCode, code: &str) -> bool {
    match status.as_u16() {
        400 => ["RequestTimeout", "IncompleteBody"].contains(&code),
        // 409 is a write that overlaps another of the same key, such as its own earlier attempt.
        408 | 409 | 429 => true,
        501 => false,
        _ => status.is_server_error(),
    }
}

/// The text of the first XML element with this `name`, or nothing.
fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    let rest = xml.split_once(&format!("<{name}>")).unwrap_or_default().1;
    rest.split_once('<').unwrap_or_default().0
}

/// Keeps the innermost cause, since hyper's own messages say only which step failed.
fn failed(host: &str, error: &(dyn Error + 'static)) -> HttpError {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    HttpError::new(HttpErrorKind::Unknown, io::Error::other(format!("{host}: {cause}")))
}
