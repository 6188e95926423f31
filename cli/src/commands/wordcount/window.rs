//! Word counts over a sliding window.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

/// The number of occurrences of each word.
#[derive(Debug, Default)]
pub(super) struct Counts(HashMap<String, u64>);

/// The total counts of the recent batches. Each batch carries a `T`, which is returned when the
/// batch leaves the window.
#[derive(Debug)]
pub(super) struct Window<T> {
    length: Duration,
    batches: VecDeque<(SystemTime, Counts, T)>,
    total: Counts,
}

impl Counts {
    /// Splits as Java's `split(" ")` does: empty words count, except at the end of a line.
    pub(super) fn add_line(&mut self, line: &str) {
        let words = line.trim_end_matches(' ');
        if line.is_empty() || !words.is_empty() {
            words.split(' ').for_each(|word| self.add(word, 1));
        }
    }

    fn add(&mut self, word: &str, count: u64) {
        match self.0.get_mut(word) {
            Some(total) => *total += count,
            None => drop(self.0.insert(word.to_owned(), count)),
        }
    }
}

impl<T> Window<T> {
    pub(super) fn new(length: Duration) -> Self {
        Self { length, batches: VecDeque::new(), total: Counts::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Adds the batch at `time`. Returns the `T` of each batch that leaves the window as a result.
    pub(super) fn slide(&mut self, time: SystemTime, counts: Counts, item: T) -> Vec<T> {
        counts.0.iter().for_each(|(word, &count)| self.total.add(word, count));
        self.batches.push_back((time, counts, item));
        let expired = self.batches.partition_point(|(then, ..)| *then + self.length <= time);
        let mut items = Vec::new();
        for (_, counts, item) in self.batches.drain(..expired) {
            for (word, count) in counts.0 {
                match self.total.0.get_mut(&word) {
                    Some(total) if *total > count => *total -= count,
                    _ => drop(self.total.0.remove(&word)),
                }
            }
            items.push(item);
        }
        items
    }

    /// The `top` commonest words, laid out as Spark prints a batch.
    pub(super) fn report(&self, top: usize) -> String {
        let mut words: Vec<_> = self.total.0.iter().map(|(word, &n)| (Reverse(n), word)).collect();
        let more = if words.len() > top { "...\n" } else { "" };
        if words.len() > top {
            words.select_nth_unstable(top);
            words.truncate(top);
        }
        words.sort_unstable();
        let lines: String = words.iter().map(|(n, word)| format!("({word},{})\n", n.0)).collect();
        let time = self.batches.back().map_or(SystemTime::UNIX_EPOCH, |(time, ..)| *time);
        let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let rule = "-".repeat(43);
        format!("{rule}\nTime: {millis} ms\n{rule}\n{lines}{more}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slide(window: &mut Window<u64>, second: u64, lines: &[&str]) -> Vec<u64> {
        let mut counts = Counts::default();
        lines.iter().for_each(|line| counts.add_line(line));
        window.slide(SystemTime::UNIX_EPOCH + Duration::from_secs(second), counts, second)
    }

    fn words(window: &Window<u64>, top: usize) -> String {
        window.report(top).lines().skip(3).collect()
    }

    #[test]
    fn lines_are_split_as_java_splits_them() {
        let mut window = Window::new(Duration::from_secs(600));
        slide(&mut window, 2, &[" a  A a  ", "", "   "]);
        assert_eq!(words(&window, 10), "(,3)(a,2)(A,1)");
        assert_eq!(words(&window, 2), "(,3)(a,2)...");
        assert_eq!(window.report(0).lines().nth(1), Some("Time: 2000 ms"));
    }

    #[test]
    fn a_batch_leaves_the_window_after_ten_minutes_and_takes_its_words_along() {
        let mut window = Window::new(Duration::from_secs(600));
        assert_eq!(slide(&mut window, 2, &["old both"]), [0; 0]);
        assert_eq!(slide(&mut window, 600, &["both new"]), [0; 0]);
        assert_eq!(words(&window, 10), "(both,2)(new,1)(old,1)");
        assert_eq!(slide(&mut window, 602, &[]), [2]);
        assert_eq!(words(&window, 10), "(both,1)(new,1)");
        assert_eq!(slide(&mut window, 5000, &[]), [600, 602]);
        assert_eq!(words(&window, 10), "");
    }
}
