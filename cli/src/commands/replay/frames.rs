//! The JSON lines that `replay --frames` prints.

use std::net::SocketAddr;

use kafka08::protocol::{ErrorCode, Request, Response};
use kafka08::replay::Exchange;
use serde::Serialize;

#[derive(Serialize)]
struct Line<'a> {
    time: f64,
    client: SocketAddr,
    broker: SocketAddr,
    client_id: Option<&'a str>,
    api: String,
    version: i16,
    correlation_id: i32,
    latency_ms: Option<f64>,
    errors: Vec<String>,
    request: &'a Request,
    response: Option<&'a Response>,
}

pub(super) fn line(exchange: &Exchange) -> impl Serialize {
    let Exchange { time, client, broker, header, request, .. } = exchange;
    let name = |code: ErrorCode| code.name().map_or_else(|| code.to_string(), str::to_owned);
    Line {
        // Dividing whole microseconds gives the number with the fewest digits.
        time: time.as_micros() as f64 / 1e6,
        client: *client,
        broker: *broker,
        client_id: header.client_id.as_deref(),
        api: format!("{:?}", request.api_key()),
        version: request.version(),
        correlation_id: header.correlation_id,
        latency_ms: exchange.latency().map(|latency| latency.as_micros() as f64 / 1e3),
        errors: exchange.errors().into_iter().map(name).collect(),
        request,
        response: exchange.response(),
    }
}
