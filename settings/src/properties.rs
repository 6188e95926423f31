use std::fmt;
use std::time::Duration;

use super::dialect::{Dialect, as_kcat_reads};
use super::file::abridged_to;
use super::{SettingError, Value, abridged};

/// Property names and values, in order; a later one overrides an earlier one.
#[derive(Clone, Default)]
pub struct Properties(pub(crate) Vec<Property>);

#[derive(Clone)]
pub(crate) struct Property {
    pub(crate) key: String,
    pub(crate) value: String,
    origin: Option<String>,
    /// Why a reference to a config provider is still in the value.
    pub(crate) unresolved: Option<String>,
}

/// In characters. A problem may quote the value, which may be as long as its file.
const LONGEST_PROBLEM: usize = 800;
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

impl Properties {
    /// No properties.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file in Java's properties format, which also covers `spark-defaults.conf`.
    /// It is taken as UTF-8, or failing that as Latin-1. `name` is for error messages.
    ///
    /// librdkafka's files have no escapes, so its users, passwords and paths keep their backslashes.
    pub fn parse(name: &str, contents: &[u8]) -> Result<Self, SettingError> {
        Self::parse_as(name, contents, None)
    }

    /// With no `dialect`, the file's keys decide it.
    pub(crate) fn parse_as(
        name: &str,
        contents: &[u8],
        dialect: Option<Dialect>,
    ) -> Result<Self, SettingError> {
        if contents.contains(&0) {
            return Err(SettingError::new(name, "the file is UTF-16 or binary; save it as UTF-8"));
        }
        let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
        let text = String::from_utf8(contents.to_vec())
            .unwrap_or_else(|_| contents.iter().copied().map(char::from).collect())
            .replace("\r\n", "\n");

        let mut properties = Vec::new();
        let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS));
        let dialect =
            dialect.unwrap_or_else(|| Dialect::of(lines.clone().map(|line| split_line(line).0)));
        let mut lines = lines.zip(1..);
        while let Some((line, number)) = lines.next() {
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            let origin = Some(format!("{name}, line {number}"));
            let (key, value) = split_line(line);
            if dialect.has_no_escapes_in(key) {
                properties.push(Property::new(key.to_owned(), as_kcat_reads(value), origin));
                continue;
            }
            if dialect.is_unsure_of(key, value) {
                tracing::warn!(
                    "{name}, line {number}: {key}: a backslash is read as Java's escape; if this \
                     file is librdkafka's, which has none, double it"
                );
            }
            let (mut part, mut line) = (line, line.to_owned());
            while part.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
                line.pop();
                part = lines.next().map_or("", |(next, _)| next);
                line.push_str(part);
            }
            let (key, value) = split_line(&line);
            let (Some(key), Some(value)) = (unescape(key), unescape(value)) else {
                let problem = r"\u must be followed by four hex digits; write a backslash as \\";
                return Err(SettingError { origin, ..SettingError::new(abridged(key), problem) });
            };
            properties.push(Property::new(key, value, origin));
        }
        Ok(Self(properties))
    }

    /// Adds a property, overriding any earlier value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.0.push(Property::new(key.into(), value.into(), None));
        self
    }

    /// The value in force for `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|property| property.key == key).map(|property| property.value.trim())
    }

    /// Adds `others`, which override these.
    pub fn append(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    /// Removes a property that goes by any of `keys`, and returns the value that was in force.
    pub fn take(&mut self, keys: &[&str]) -> Option<String> {
        let taken = self.0.extract_if(.., |property| keys.contains(&property.key.as_str()));
        taken.last().map(|property| property.value.trim().to_owned())
    }

    /// Removes the properties whose keys `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|property| keep(&property.key));
    }

    /// The value in force for a property that goes by any of `keys`, as a whole number. A time with
    /// a unit gives its milliseconds.
    pub fn number(&self, keys: &[&str]) -> Option<i64> {
        number(&self.0.iter().rfind(|property| keys.contains(&property.key.as_str()))?.value)
    }

    /// Replaces each value of `keys` for which `replace` gives another. If that is the value in
    /// force, it warns with the `reason`.
    pub fn adjust(
        &mut self,
        keys: &[&str],
        reason: &str,
        replace: impl Fn(&str) -> Option<String>,
    ) {
        let matching = self.0.iter_mut().filter(|property| keys.contains(&property.key.as_str()));
        for (overrides, property) in matching.rev().enumerate() {
            let Some(new) = replace(property.value.trim()) else { continue };
            if overrides == 0 {
                let old = abridged(property.value.trim());
                let shown = if new.is_empty() { "unset".to_owned() } else { abridged(&new) };
                let notice = property.error(format!("{old:?} is taken as {shown}, {reason}"));
                tracing::warn!("{notice}");
            }
            property.value = new;
        }
    }

    /// As [`adjust`](Self::adjust), for values that are [numbers](Self::number).
    pub fn adjust_number(
        &mut self,
        keys: &[&str],
        reason: &str,
        replace: impl Fn(i64) -> Option<i64>,
    ) {
        self.adjust(keys, reason, |text| Some(replace(number(text)?)?.to_string()));
    }

    /// [Adjusts](Self::adjust) each number of `keys` that is below `least` to that.
    pub fn raise_to(&mut self, keys: &[&str], least: i64) {
        let reason = "the least that works here";
        self.adjust_number(keys, reason, |number| (number < least).then_some(least));
    }

    /// Each key with its value, in order, including those that a later one overrides.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|property| (property.key.as_str(), property.value.trim()))
    }

    /// An error about `key`, which names the file and line of the value in force.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> SettingError {
        let property = self.0.iter().rfind(|property| property.key == key);
        let origin = property.and_then(|property| property.origin.clone());
        SettingError { origin, ..SettingError::new(abridged(key), problem) }
    }

    /// The value in force for `key` as a boolean, if it is set and not empty.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, SettingError> {
        let mut flag = None;
        let read = flag.read(self.get(key).unwrap_or_default());
        read.map(|()| flag).map_err(|problem| self.error(key, problem))
    }
}

impl Property {
    fn new(key: String, value: String, origin: Option<String>) -> Self {
        Self { key, value, origin, unresolved: None }
    }

    pub(crate) fn error(&self, problem: String) -> SettingError {
        let problem = abridged_to(&problem, LONGEST_PROBLEM);
        SettingError { origin: self.origin.clone(), key: self.key.clone(), problem }
    }
}

fn number(text: &str) -> Option<i64> {
    let (text, mut time) = (text.trim(), Duration::ZERO);
    let has_unit = text.ends_with(char::is_alphabetic);
    let millis = || (has_unit && time.read(text).is_ok()).then_some(time.as_millis() as i64);
    text.parse().ok().or_else(millis)
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split_line(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c| {
        let ends_key = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    // `\u` escapes are UTF-16 units, and two of them may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    let (hex, rest) = chars.as_str().split_at_checked(4)?;
                    units.push(u16::from_str_radix(hex, 16).ok()?);
                    chars = rest.chars();
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut properties = Self::new();
        for (key, value) in pairs {
            properties.set(key, value);
        }
        properties
    }
}

impl<K: Into<String>, V: Into<String>, const N: usize> From<[(K, V); N]> for Properties {
    fn from(pairs: [(K, V); N]) -> Self {
        pairs.into_iter().collect()
    }
}

/// Shows only the keys, since a value may be a secret.
impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|property| &property.key)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_java_reads_it() {
        let file = "\u{feff}# note \\\r\na=1\r\n  b : 2 \nc  3\n! note\nd=x,\\\n    y\n\
                    e\\ f=\\u00e9\\ud83d\\ude00\\t\\\\\ng\nh=é=\na=4";
        let properties = Properties::parse("f", file.as_bytes()).unwrap();
        let values = ["a", "b", "c", "d", "e f", "g", "h"].map(|key| properties.get(key).unwrap());
        assert_eq!(values, ["4", "2", "3", "x,y", "é😀\t\\", "", "é="]);
    }

    #[test]
    fn librdkafkas_values_keep_their_backslashes() {
        let read = |others: &str, key: &str| {
            let file = format!("{key}=a\\tb\\\\c\\=\\\nd\n{others}");
            Properties::parse("f", file.as_bytes()).unwrap().get(key).unwrap().to_owned()
        };
        let (literal, escaped) = (r"a\tb\\c=\", "a\tb\\c=d");
        let (librdkafka, java) = ("ssl.ca.location=C:\\users\n", "ssl.truststore.type=JKS\n");
        assert_eq!(read("", "sasl.password"), literal);
        assert_eq!(read(java, "sasl.password"), literal);
        assert_eq!(read(librdkafka, "ssl.key.password"), literal);
        assert_eq!(read(librdkafka, "zookeeper.digest"), escaped);
        for others in ["", java, &format!("{java}{librdkafka}")] {
            assert_eq!(read(others, "ssl.key.password"), escaped);
        }
    }

    #[test]
    fn latin_1_is_read_and_utf_16_is_named() {
        assert_eq!(Properties::parse("f", b"a=\xe9").unwrap().get("a"), Some("é"));
        let error = Properties::parse("f", b"\xff\xfea\0=\0").unwrap_err();
        assert!(error.to_string().contains("UTF-16"), "{error}");
    }

    #[test]
    fn a_bad_escape_is_refused_with_its_line() {
        let error = Properties::parse("f", b"a=1\ndir=c:\\users").unwrap_err();
        assert_eq!((error.origin.as_deref(), &*error.key), (Some("f, line 2"), "dir"));
    }
}
