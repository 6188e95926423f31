//! How `mirror` and `load` end.

use kafka08::mirror::{Copied, CopyError, CopyReport, Shortfall};

use crate::failure::{Failure, Outcome};

/// Logs what was copied. A run that `was_to_finish` succeeds only if the target has everything.
pub(crate) fn conclude(report: CopyReport, was_to_finish: bool) -> Outcome {
    for (partition, Copied { records, offsets, .. }) in &report.copied {
        let (first, last) = (offsets.start, offsets.end - 1);
        tracing::info!("{partition}: copied {records} records, offsets {first} to {last}");
    }
    let CopyReport { mut errors, skipped, has_reached_the_end, .. } = report;
    if errors.len() == 1 && skipped.is_empty() {
        return Err(failure(errors.remove(0)));
    }
    let mut lines =
        Vec::from_iter(errors.iter().map(|error| format!("\n  {}", failure(error.clone()))));
    lines.sort();
    lines.extend(skipped.iter().map(|(partition, skip)| format!("\n  {partition}: {skip}")));
    let summary = match (errors.is_empty(), skipped.is_empty()) {
        (false, _) => "not everything was copied:",
        (true, false) => "the end was reached, but records are missing:",
        _ if was_to_finish && !has_reached_the_end => {
            "interrupted before the end; run the same command to go on"
        }
        _ => return Ok(()),
    };
    Err(Failure::new(format!("{summary}{}", lines.concat())))
}

/// `error`, with the flags that remedy it.
pub(crate) fn failure(error: CopyError) -> Failure {
    match &error {
        CopyError::KeepsLess { shortfalls, .. } => {
            Failure::new(format!("{error}{}", settings_advice(shortfalls)))
        }
        _ => error.into(),
    }
}

/// The end of a message about a topic that keeps less than the source.
pub(crate) fn settings_advice(shortfalls: &[Shortfall]) -> String {
    let flag = |Shortfall { key, found, .. }: &Shortfall| format!(" --topic-config {key}={found}");
    let flags = String::from_iter(shortfalls.iter().map(flag));
    // The flag holds for all topics of a command, so also for those that it creates.
    let mut advice = format!(
        "; change that on the target, or accept it with{flags} in a command for this topic alone"
    );
    if shortfalls.iter().any(|shortfall| shortfall.key == "cleanup.policy") {
        advice += ". If the source's brokers compact by default, give `mirror` --source-defaults";
    }
    advice
}
