use clap::{Args, value_parser};
use kafka08::testkit;
use serde_json::Value;

use crate::failure::Outcome;
use crate::output;
use crate::signals::stop_on_signal;

/// Run brokers and a ZooKeeper in memory, on loopback, until interrupted
///
/// The first line of output is a JSON object with their addresses.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 sandbox --topic lines
  kafka08 sandbox --brokers 3 --topic clicks:8 --topic views:2")]
pub(crate) struct Sandbox {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    brokers: u8,
    /// A topic to create; may be repeated
    #[arg(short, long = "topic", value_name = "NAME[:PARTITIONS]", value_parser = parse_topic)]
    topics: Vec<(String, u16)>,
}

impl Sandbox {
    pub(crate) async fn run(self) -> Outcome {
        let stop = stop_on_signal()?;
        let sandbox = testkit::Sandbox::builder().brokers(self.brokers.into()).start()?;
        for (name, partitions) in &self.topics {
            sandbox.create_topic(name, (*partitions).into())?;
        }
        let (zookeeper, brokers) =
            (Value::from(sandbox.zookeeper()), Value::from(sandbox.brokers()));
        output::print(format_args!("{{\"zookeeper\":{zookeeper},\"brokers\":{brokers}}}\n"))?;
        stop.cancelled().await;
        Ok(())
    }
}

fn parse_topic(text: &str) -> Result<(String, u16), &'static str> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "1"));
    match partitions.parse() {
        Ok(partitions @ 1..) => Ok((name.to_owned(), partitions)),
        _ => Err("the number of partitions must be from 1 to 65535"),
    }
}
