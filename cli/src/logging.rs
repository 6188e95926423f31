//! Shows `tracing` events on standard error.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt;
use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::SystemTime;

use clap::ValueEnum;
use indicatif::MultiProgress;
use kafka08::mirror::CopyError;
use kafka08::{client, consumer, receiver};
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::mapped_addresses::annotate;
use crate::printable::printable;
use crate::remedy::with_remedy;

/// How messages look on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// The progress lines on standard error.
pub(crate) static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static FORMAT: OnceLock<LogFormat> = OnceLock::new();
/// The notices about settings that have been printed.
static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// A message as it is printed, without the last newline.
pub(crate) fn render(level: Level, message: &str) -> String {
    let (name, prefix) = match level {
        Level::ERROR => ("error", "error: "),
        Level::WARN => ("warning", "warning: "),
        Level::INFO => ("info", ""),
        _ => ("debug", "debug: "),
    };
    if !is_json() {
        return format!("{prefix}{message}");
    }
    let time = humantime::format_rfc3339_millis(SystemTime::now());
    let message = serde_json::Value::from(message);
    format!(r#"{{"time":"{time}","level":"{name}","message":{message}}}"#)
}

pub(crate) fn init(verbose: bool, quiet: bool, format: LogFormat) {
    FORMAT.get_or_init(|| format);
    let level = match (verbose, quiet) {
        (true, _) => Level::DEBUG,
        (_, true) => Level::WARN,
        _ => Level::INFO,
    };
    // `zookeeper_async` logs errors that our session recovers from and already reports.
    let filter =
        Targets::new().with_default(level).with_target("zookeeper_async", LevelFilter::OFF);
    // The HTTP client logs every connection, which would bury the retries.
    let filter = filter.with_target("hyper_util", LevelFilter::OFF);
    // A program that embeds this one may have installed its own subscriber, which then stays.
    let _ = tracing_subscriber::registry().with(filter).with(AboveProgress).try_init();
}

/// Prints each event above the progress line, without its target and spans.
struct AboveProgress;

impl<S: Subscriber> Layer<S> for AboveProgress {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut parts = Parts::default();
        event.record(&mut parts);
        let message = parts.message + &parts.fields;
        // A command may read the same properties several times.
        let is_about_settings = event.metadata().target().starts_with("kafka08_settings");
        if is_about_settings && !SHOWN.lock().insert(message.clone()) {
            return;
        }
        let line = render(*event.metadata().level(), &printable(annotate(message))) + "\n";
        let _ = TERMINAL.suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}

/// An event's message, and the text of its other fields.
#[derive(Default)]
struct Parts {
    message: String,
    fields: String,
}

impl Visit for Parts {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.fields += &format!(" {name}={value:?}"),
        }
    }

    fn record_error(&mut self, _: &Field, error: &(dyn Error + 'static)) {
        let remedy_of = |error: &(dyn Error + 'static)| {
            (error.downcast_ref().and_then(client::Error::remedy))
                .or_else(|| error.downcast_ref().and_then(consumer::Error::remedy))
                .or_else(|| error.downcast_ref().and_then(receiver::Error::remedy))
                .or_else(|| error.downcast_ref().and_then(CopyError::remedy))
        };
        let remedy = remedy_of(error).or_else(|| remedy_of(error.source()?));
        self.fields += &format!(": {}", with_remedy(error, remedy));
    }
}
