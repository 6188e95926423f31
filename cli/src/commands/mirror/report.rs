//! How `mirror` and `load` end.

use kafka08::mirror::{Copied, CopyReport};

use crate::failure::{Failure, Outcome};

/// Logs what was copied. A run that `was_to_finish` succeeds only if the target has everything.
pub(crate) fn conclude(report: CopyReport, was_to_finish: bool) -> Outcome {
    for (partition, Copied { records, offsets, .. }) in &report.copied {
        let (first, last) = (offsets.start, offsets.end - 1);
        tracing::info!("{partition}: copied {records} records, offsets {first} to {last}");
    }
    let CopyReport { mut errors, skipped, has_reached_the_end, .. } = report;
    if errors.len() == 1 && skipped.is_empty() {
        return Err(errors.remove(0).into());
    }
    let mut lines =
        Vec::from_iter(errors.iter().map(|error| format!("\n  {}", Failure::from(error.clone()))));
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
