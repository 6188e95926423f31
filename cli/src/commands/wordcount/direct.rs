//! `wordcount --direct`.

use std::time::Duration;

use kafka08::consumer::OffsetReset;
use kafka08::receiver::decode::StringDecoder;
use kafka08::receiver::{DirectBatch, DirectConfig, DirectStream, create_direct_stream};
use kafka08::testkit::Sandbox;

use super::window::{Counts, Window};
use super::{SANDBOX_TOPIC, Wordcount, print};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::stop_on_signal;
use crate::source::Source;

impl Wordcount {
    pub(super) async fn run_direct(&self, source: &Source, sandbox: Option<&Sandbox>) -> Outcome {
        // The first two positional arguments, which otherwise name ZooKeeper and the group.
        let (brokers, topics) = match (sandbox, &self.zookeeper, &self.group, &self.topics) {
            (Some(sandbox), ..) => (sandbox.brokers(), SANDBOX_TOPIC),
            (None, Some(brokers), Some(topics), None) => (brokers.clone(), topics.as_str()),
            _ => return Err(Failure::usage("--direct takes two arguments: BROKERS TOPICS")),
        };
        let mut config = source.settings::<DirectConfig>()?.brokers(brokers.clone());
        // As in Spark, it starts at the end.
        if sandbox.is_none() && source.properties.get("auto.offset.reset").is_none() {
            config.offset_reset = OffsetReset::Largest;
        }
        let stream = create_direct_stream(brokers, topics.split(','));
        let stream = stream.configure(|_| config).hook(source.hook.clone());
        let stream = stream.decoders(StringDecoder, StringDecoder);

        let counting = async {
            let stream = stream.start().await?;
            if self.exit_at_end || sandbox.is_some() {
                stream.drain();
            }
            tokio::select! {
                biased;
                outcome = self.count_direct(stream) => outcome,
                () = output::closed() => Err(Failure::ClosedPipe),
            }
        };
        stop_on_signal()?.run_until_cancelled(counting).await.unwrap_or(Ok(()))
    }

    async fn count_direct(&self, mut stream: DirectStream) -> Outcome {
        let mut sliding = self.window_length().map(Window::new);
        while let Some(batch) = stream.next_batch().await? {
            let mut one_batch = Window::new(Duration::from_secs(1));
            let window = sliding.as_mut().unwrap_or(&mut one_batch);
            window.slide(batch.time(), count_words(&batch).await?, ());
            print(window.report(self.top)).await?;
        }
        Ok(())
    }
}

/// A null value has no words.
async fn count_words(batch: &DirectBatch) -> Outcome<Counts> {
    let (mut counts, mut records) = (Counts::default(), batch.records());
    while let Some(record) = records.next_record().await? {
        record.value.iter().for_each(|line| counts.add_line(line));
    }
    Ok(counts)
}
