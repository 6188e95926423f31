//! Verifies what a running member has copied, so that little is left to verify at the cut-over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::TopicPartition;
use kafka08_client::verify::Finding;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::origin::TopicPair;
use crate::topics::is_compacted;
use crate::verify::check;
use crate::verify::partition::Job;
use crate::verify::remembered::Remembered;

/// The least pause between two rounds. A longer round is followed by a pause as long as itself.
const INTERVAL: Duration = Duration::from_secs(2);
/// A partition with a finding may have to be read from its start, so it is tried this seldom.
const INTERVAL_AFTER_FINDING: Duration = Duration::from_secs(600);

pub(super) async fn verify_behind(context: Arc<Context>) -> Infallible {
    let (mut verified_to, mut found_at) = (BTreeMap::new(), BTreeMap::<_, Instant>::new());
    let mut pause = INTERVAL;
    loop {
        sleep(pause).await;
        let began = Instant::now();
        found_at.retain(|_, at| at.elapsed() < INTERVAL_AFTER_FINDING);
        let mut due = Vec::from_iter(context.progress.reached());
        due.retain(|(it, next)| verified_to.get(it) != Some(next) && !found_at.contains_key(it));
        for of_topic in due.chunk_by(|(a, _), (b, _)| a.topic == b.topic) {
            // The partitions meet and report every error of the clusters themselves.
            let Ok(jobs) = jobs_for(&context, of_topic).await else { continue };
            let (pair, findings) = (jobs[0].pair.clone(), Mutex::new(BTreeMap::new()));
            let note = |it: Finding| _ = findings.lock().entry(it.partition.clone()).or_insert(it);
            let (_, progress) = check(&context.clusters, jobs, &note).await;
            verified_to
                .extend(of_topic.iter().filter(|(it, _)| progress.contains_key(it)).cloned());

            // A cut-over since the pair was read explains other producers' records.
            let findings = findings.into_inner();
            let state = async { context.clusters.topic_state(&pair.source.topic).await };
            if findings.is_empty() || state.await.is_ok_and(|it| it.cut_over.is_some()) {
                continue;
            }
            for (partition, finding) in &findings {
                tracing::warn!("the copy does not verify: {finding}");
                found_at.insert(partition.clone(), Instant::now());
            }
            let note_all = |remembered: &mut Remembered| {
                findings
                    .iter()
                    .for_each(|(of, it)| remembered.note_problem(of.partition, &it.to_string()));
            };
            Remembered::update(&context.clusters, &pair, note_all).await;
        }
        pause = INTERVAL.max(began.elapsed());
    }
}

/// For some partitions of one topic, each with the offset up to which it is copied.
async fn jobs_for(
    context: &Context,
    reached: &[(TopicPartition, i64)],
) -> Result<Vec<Job>, CopyError> {
    let (clusters, topic) = (&*context.clusters, &reached[0].0.topic);
    let pair = Arc::new(TopicPair::read(clusters, topic).await?);
    pair.check_not_cut_over()?;
    let is_source_compacted = clusters.is_source_compacted(topic).await?;
    let is_target_compacted =
        is_source_compacted && is_compacted(&clusters.target.topic_config(topic).await?);
    let mut remembered = Remembered::read(clusters, &pair).await?;
    let job = |(partition, next): &(TopicPartition, i64)| Job {
        partition: partition.clone(),
        pair: pair.clone(),
        held: 0..*next,
        is_source_compacted,
        is_target_compacted,
        compares_contents: true,
        earlier: remembered.partitions.remove(&partition.partition),
        accepts_listed: true,
    };
    Ok(reached.iter().map(job).collect())
}
