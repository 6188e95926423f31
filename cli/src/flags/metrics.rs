//! The `--metrics` flag.

use clap::Args;
use tokio::net::TcpListener;

use crate::failure::{Failure, Outcome};
use crate::prometheus;

#[derive(Debug, Args)]
#[command(next_help_heading = "Monitoring")]
pub(crate) struct MetricsFlags {
    /// Serve /metrics for Prometheus, and /health, over HTTP at this address, such as 127.0.0.1:9308
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
}

impl MetricsFlags {
    /// Starts the server if the flag was given. Call it before reading starts, because metrics
    /// registered earlier are not recorded. The process is unhealthy until it has a member.
    pub(crate) async fn serve(&self) -> Outcome {
        prometheus::health::expect_member();
        if let Some(listener) = self.listen().await? {
            tokio::spawn(prometheus::serve(listener, prometheus::install_recorder()?));
        }
        Ok(())
    }

    /// Opens the port if the flag was given.
    pub(crate) async fn listen(&self) -> Outcome<Option<TcpListener>> {
        let Some(address) = &self.metrics else { return Ok(None) };
        let listener = TcpListener::bind(address).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => {
                Failure::usage(format!("--metrics takes HOST:PORT, as in 127.0.0.1:9308: {error}"))
            }
            _ => Failure::new(format!("cannot serve metrics at {address}: {error}")),
        })?;
        let address = listener.local_addr()?;
        tracing::info!("serving metrics at http://{address}/metrics");
        Ok(Some(listener))
    }
}
