//! The summary that `replay` prints on standard error.

use std::collections::BTreeMap;

use kafka08::protocol::ErrorCode;
use kafka08::replay::{Exchange, Skip, Summary};
use tracing::{info, warn};

/// Counts the exchanges that match.
#[derive(Debug, Default)]
pub(super) struct MatchCounts {
    exchanges: u64,
    pub(super) frames: u64,
    pub(super) records: u64,
    errors: BTreeMap<i16, u64>,
}

/// Names an exchange so that it can be found in the capture.
#[derive(derive_more::Display)]
#[display(
    "the {:?} from {} to {} at {:.6}",
    _0.request.api_key(), _0.client, _0.broker, _0.time.as_secs_f64()
)]
pub(super) struct ExchangeName<'a>(pub(super) &'a Exchange);

impl MatchCounts {
    pub(super) fn add(&mut self, exchange: &Exchange) {
        self.exchanges += 1;
        self.frames += 1 + u64::from(exchange.response().is_some());
        for ErrorCode(code) in exchange.errors() {
            *self.errors.entry(code).or_default() += 1;
        }
    }

    pub(super) fn report(&self, summary: &Summary, has_read_records: bool) {
        let Summary { packets, connections, exchanges, unanswered, .. } = summary;
        let records =
            if has_read_records { format!(", records: {}", self.records) } else { "".into() };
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
        let skipped = format!("skipped {cause}: {count}");
        match cause {
            Skip::NotTcp | Skip::OtherPort | Skip::OtherProtocol => info!("{skipped}"),
            Skip::TooManyConnections => warn!("{skipped}; raise -X limit.connections"),
            Skip::TooMuchBuffered => warn!("{skipped}; raise -X limit.buffered.bytes"),
            _ => warn!("{skipped}"),
        }
    }
    if let Some(len) = summary.snapshot_len {
        warn!("the snapshot length cut packets to {len} bytes");
    }
    for file in &summary.cut_files {
        warn!("{file} is cut short: it ends inside a packet");
    }
}
