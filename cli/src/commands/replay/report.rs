//! The summary that `replay` prints on standard error.

use std::collections::BTreeMap;
use std::fmt;

use kafka08::protocol::ErrorCode;
use kafka08::replay::{Exchange, Skip, Summary};
use tracing::{info, warn};

/// Counts the exchanges that match.
#[derive(Debug, Default)]
pub(super) struct MatchCounts {
    exchanges: u64,
    pub(super) frames: u64,
    errors: BTreeMap<i16, u64>,
}

/// Names an exchange so that it can be found in the capture.
pub(super) struct ExchangeName<'a>(pub(super) &'a Exchange);

impl MatchCounts {
    pub(super) fn add(&mut self, exchange: &Exchange) {
        self.exchanges += 1;
        self.frames += 1 + u64::from(exchange.response().is_some());
        for ErrorCode(code) in exchange.errors() {
            *self.errors.entry(code).or_default() += 1;
        }
    }

    pub(super) fn report(&self, summary: &Summary, records: Option<u64>) {
        let Summary { packets, connections, exchanges, unanswered, .. } = summary;
        let records = records.map_or(String::new(), |count| format!(", records: {count}"));
        info!(
            "packets: {packets}, Kafka connections: {connections}, exchanges: {exchanges}{records}"
        );
        if self.exchanges < *exchanges {
            info!("exchanges that match: {}", self.exchanges);
        }
        if *unanswered > 0 {
            info!("requests with no whole reply in the capture: {unanswered}");
        }
        for (code, count) in &self.errors {
            info!("replies with {}: {count}", ErrorCode(*code));
        }
        report_skipped(summary);
    }
}

/// Logs what was skipped: as a warning if it may have held records, and as information if it was
/// not Kafka traffic.
pub(crate) fn report_skipped(summary: &Summary) {
    for (cause, count) in &summary.skipped {
        let remedy = match cause {
            Skip::TooManyConnections => "; raise -X limit.connections",
            Skip::TooMuchBuffered => "; raise -X limit.buffered.bytes",
            _ => "",
        };
        match cause {
            Skip::NotTcp | Skip::OtherPort | Skip::OtherProtocol => {
                info!("skipped {cause}: {count}")
            }
            _ => warn!("skipped {cause}: {count}{remedy}"),
        }
    }
    if let Some(len) = summary.snapshot_len {
        warn!("the snapshot length cut packets to {len} bytes");
    }
    for file in &summary.cut_files {
        warn!("{file} is cut short: it ends inside a packet");
    }
}

impl fmt::Display for ExchangeName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Exchange { time, client, broker, request, .. } = self.0;
        let (api, time) = (request.api_key(), time.as_secs_f64());
        write!(f, "the {api:?} from {client} to {broker} at {time:.6}")
    }
}
