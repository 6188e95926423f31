//! Keeps counters and gauges, and shows them in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

use crate::failure::{Failure, Outcome};
use crate::printable::printable;

/// The series of each metric, by their labels as they are shown.
type Families = BTreeMap<(String, Kind), BTreeMap<String, Arc<AtomicU64>>>;

#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<Families>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Counter,
    Gauge,
}

impl Registry {
    pub(crate) fn install() -> Outcome<Self> {
        let registry = Self::default();
        metrics::set_global_recorder(registry.clone())
            .map_err(|_| Failure::usage("this build has a recorder of its own; omit --metrics"))?;
        Ok(registry)
    }

    fn series(&self, key: &Key, kind: Kind) -> Arc<AtomicU64> {
        let labels = key.labels().map(|label| {
            let value = printable(label.value()).replace('\\', r"\\").replace('"', r#"\""#);
            format!(r#"{}="{value}""#, label.key())
        });
        let labels = labels.collect::<Vec<_>>().join(",");
        let mut families = self.0.lock();
        families
            .entry((key.name().to_owned(), kind))
            .or_default()
            .entry(labels)
            .or_default()
            .clone()
    }
}

impl Recorder for Registry {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key, Kind::Counter))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key, Kind::Gauge))
    }

    /// The library has none.
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((name, kind), series) in &*self.0.lock() {
            writeln!(
                f,
                "# TYPE {name} {}",
                if *kind == Kind::Gauge { "gauge" } else { "counter" }
            )?;
            for (labels, bits) in series {
                match (kind, bits.load(Relaxed)) {
                    (Kind::Counter, count) => writeln!(f, "{name}{{{labels}}} {count}")?,
                    (Kind::Gauge, bits) => {
                        writeln!(f, "{name}{{{labels}}} {}", f64::from_bits(bits))?
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_value_or_its_line() {
        let registry = Registry::default();
        metrics::with_local_recorder(&registry, || {
            metrics::counter!("read", "topic" => "a\\\"} 1\n\x1b\u{202e}é").increment(7);
            metrics::gauge!("lag").set(2.0);
        });
        let expected = r#"# TYPE lag gauge
lag{} 2
# TYPE read counter
read{topic="a\\\"} 1\\n\\u{1b}\\u{202e}é"} 7
"#;
        assert_eq!(registry.to_string(), expected);
    }
}
