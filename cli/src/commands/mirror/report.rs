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
            Failure::new(format!("{error}{}", shortfall_advice(shortfalls)))
        }
        _ => error.into(),
    }
}

/// As [`settings_advice`], for `shortfalls`.
pub(crate) fn shortfall_advice(shortfalls: &[Shortfall]) -> String {
    settings_advice(shortfalls.iter().map(|it| (it.key, &*it.found)))
}

/// The end of a message about a topic that keeps less than the source, because of `settings`.
pub(crate) fn settings_advice<'a>(
    settings: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let (mut flags, mut has_policy) = (String::new(), false);
    for (key, found) in settings {
        flags += &format!(" --topic-config {key}={found}");
        has_policy |= key == "cleanup.policy";
    }
    // The flag holds for all topics of a command, so also for those that it creates.
    let mut advice = format!(
        "; change that on the target, or accept it with{flags} in a command for this topic alone"
    );
    if has_policy {
        advice += ". If the source's brokers compact by default, give `mirror` --source-defaults";
    }
    advice
}
