//! Topic filters, limited to the regular expressions that mean the same here and in Java.
//!
//! Every member evaluates its peers' filters itself. If the two engines disagreed about one, the
//! group would compute two assignments, so anything outside the common ground is refused.

use regex::Regex;
use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassSetBinaryOp, ClassSetItem, Flag, Flags, FlagsItemKind,
    GroupKind, HexLiteralKind, Literal, LiteralKind, Span, Visitor,
};

use crate::{Error, Result};

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Brokers create the second from 0.11, the release from which JVM members leave it out too.
const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, "__transaction_state"];
/// JVM members do not know these to be internal. So that all members agree on who reads them, the
/// pattern that is registered leaves them out itself.
const LATER_INTERNAL_TOPICS: [&str; 2] = ["__remote_log_metadata", "__kafka08_mirror"];

const LOOKAHEAD: &str = "(?!";

/// Chooses topics by a regular expression over their whole names, now and as they appear.
///
/// As in the JVM, a comma means `|`, and spaces and surrounding quotes are dropped. The syntax is
/// what Java and Rust share: literals, `.`, `\d \w \s`, simple classes, groups, `|`, `(?i)`, and
/// greedy or lazy repetition. A pattern may also start with a negative lookahead, `(?!...)`.
#[derive(Clone, Debug)]
pub struct TopicFilter {
    pub(crate) pattern: String,
    regex: Regex,
    /// What the lookahead at the start of the pattern rules out.
    ruled_out: Option<Regex>,
    pub(crate) includes: bool,
    /// Whether it comes from a member's registration.
    pub(crate) is_registered: bool,
}

impl TopicFilter {
    /// The topics that match: the JVM's `Whitelist`.
    pub fn include(pattern: &str) -> Result<Self> {
        Self::new(pattern, true)
    }

    /// The topics that do not match: the JVM's `Blacklist`.
    pub fn exclude(pattern: &str) -> Result<Self> {
        Self::new(pattern, false)
    }

    /// The topics that match `include` and do not match `exclude`.
    ///
    /// A member registers one pattern, so this is the whitelist `(?!(?:EXCLUDE)$)(?:INCLUDE)`. JVM
    /// members read that.
    pub fn include_except(include: &str, exclude: &str) -> Result<Self> {
        let [include, exclude] = [Self::include(include)?, Self::exclude(exclude)?];
        if let Some(nested) = [&include, &exclude].iter().find(|it| it.ruled_out.is_some()) {
            let reason = "a member registers one pattern, and the two would join into one with a \
                          lookahead in the middle; write both without (?!";
            return Err(Error::Filter { pattern: nested.pattern.clone(), reason: reason.into() });
        }
        Self::include(&format!("{LOOKAHEAD}(?:{})$)(?:{})", exclude.pattern, include.pattern))
    }

    /// Whether `topic` passes. With `exclude_internal`, these never do: `__consumer_offsets`,
    /// `__transaction_state`, `__remote_log_metadata` and a mirror's `__kafka08_mirror`.
    pub fn allows(&self, topic: &str, exclude_internal: bool) -> bool {
        let is_ruled_out = self.ruled_out.as_ref().is_some_and(|regex| regex.is_match(topic));
        // No pattern that peers read adds names to a blacklist that starts with a lookahead.
        let is_final = self.is_registered || (!self.includes && self.ruled_out.is_some());
        let is_internal = INTERNAL_TOPICS.contains(&topic)
            || (!is_final && LATER_INTERNAL_TOPICS.contains(&topic));
        (self.regex.is_match(topic) && !is_ruled_out) == self.includes
            && !(exclude_internal && is_internal)
    }

    /// The pattern for which peers find the same topics as [`allows`](Self::allows) does.
    pub(crate) fn pattern_for_peers(&self, exclude_internal: bool) -> String {
        let is_left_out =
            |topic: &&str| self.allows(topic, false) && !self.allows(topic, exclude_internal);
        let names = Vec::from_iter(LATER_INTERNAL_TOPICS.into_iter().filter(is_left_out)).join("|");
        let pattern = &self.pattern;
        match (&self.ruled_out, self.includes) {
            _ if names.is_empty() => pattern.clone(),
            (None, true) => format!("{LOOKAHEAD}(?:{names})$)(?:{pattern})"),
            (None, false) => format!("{names}|{pattern}"),
            (Some(_), true) => pattern.replacen(LOOKAHEAD, &format!("{LOOKAHEAD}(?:{names})$|"), 1),
            (Some(_), false) => pattern.clone(),
        }
    }

    fn new(given: &str, includes: bool) -> Result<Self> {
        let pattern = given.trim_matches(|c| c <= ' ').replace(',', "|").replace(' ', "");
        let pattern = pattern.trim_matches(['"', '\'']).to_owned();
        let refuse = |reason: String| Error::Filter { pattern: given.to_owned(), reason };
        // Peers clean it once more, which must change nothing.
        if pattern.contains(char::is_control) {
            return Err(refuse("it holds a control character".to_owned()));
        }
        // The regex crate has no lookahead, so one at the start is parsed as a group.
        let has_lookahead = pattern.strip_prefix('^').unwrap_or(&pattern).starts_with(LOOKAHEAD);
        let plain = pattern.replacen(LOOKAHEAD, "(?:", has_lookahead.into());
        let tree = ast::parse::Parser::new().parse(&plain);
        let tree = tree.map_err(|error| refuse(error.kind().to_string()))?;
        ast::visit(&tree, PortableSyntax(&plain)).map_err(|Span { start, end }| {
            let part = &pattern[start.offset..end.offset];
            refuse(format!("Java may read {part} differently; write it in a simpler way"))
        })?;
        let compile = |text: String| Regex::new(&text).map_err(|error| refuse(error.to_string()));
        let (mut ruled_out, mut rest) = (None, &*plain);
        if has_lookahead {
            let reason = "a lookahead must apply once, to all the rest; put the rest in (?:...)";
            let lookahead;
            (lookahead, rest) =
                plain.split_at(end_of_first_group(&tree).ok_or_else(|| refuse(reason.into()))?);
            ruled_out = Some(compile(format!("^{lookahead}"))?);
        }
        let regex = compile(format!("^(?:{rest})$"))?;
        Ok(Self { pattern, regex, ruled_out, includes, is_registered: false })
    }
}

/// Where the group ends that every match of `tree` starts with, after any `^`.
fn end_of_first_group(tree: &Ast) -> Option<usize> {
    let Ast::Concat(parts) = tree else { return None };
    match parts.asts.iter().find(|part| !matches!(part, Ast::Assertion(_)))? {
        Ast::Group(group) => Some(group.span.end.offset),
        _ => None,
    }
}

/// Finds the first part of a pattern that is not known to mean the same in Java.
struct PortableSyntax<'a>(&'a str);

impl Visitor for PortableSyntax<'_> {
    type Output = ();
    type Err = Span;

    fn finish(self) -> Result<(), Span> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Span> {
        let is_common = match node {
            Ast::Empty(_) | Ast::Dot(_) | Ast::ClassPerl(_) => true,
            Ast::Alternation(_) | Ast::Concat(_) => true,
            Ast::Literal(literal) => is_common_literal(literal),
            Ast::Flags(set) => only_ignores_case(&set.flags),
            Ast::Assertion(assertion) => {
                matches!(assertion.kind, AssertionKind::StartLine | AssertionKind::EndLine)
            }
            // To Java, `a*+` is possessive.
            Ast::Repetition(repetition) => !matches!(*repetition.ast, Ast::Repetition(_)),
            Ast::Group(group) => match &group.kind {
                GroupKind::CaptureIndex(_) => true,
                GroupKind::NonCapturing(flags) => only_ignores_case(flags),
                GroupKind::CaptureName { .. } => false,
            },
            // To Java, `[--a]` and `[]-a]` hold a range.
            Ast::ClassBracketed(class) => {
                let text = &self.0[class.span.start.offset..class.span.end.offset];
                !text.contains("--") && !text.trim_start_matches(['[', '^']).starts_with(']')
            }
            Ast::ClassUnicode(_) => false,
        };
        if is_common { Ok(()) } else { Err(*node.span()) }
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Span> {
        let is_common = match item {
            ClassSetItem::Literal(literal) => is_common_literal(literal),
            ClassSetItem::Range(range) => {
                is_common_literal(&range.start) && is_common_literal(&range.end)
            }
            ClassSetItem::Empty(_) | ClassSetItem::Perl(_) | ClassSetItem::Union(_) => true,
            ClassSetItem::Ascii(_) | ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => false,
        };
        if is_common { Ok(()) } else { Err(*item.span()) }
    }

    fn visit_class_set_binary_op_pre(&mut self, operation: &ClassSetBinaryOp) -> Result<(), Span> {
        Err(operation.span)
    }
}

/// Outside ASCII, ignoring case differs: here the Kelvin sign then matches `k`.
fn is_common_literal(literal: &Literal) -> bool {
    use LiteralKind::{HexFixed, Meta, Superfluous, Verbatim};
    literal.c.is_ascii()
        && matches!(literal.kind, Verbatim | Meta | Superfluous | HexFixed(HexLiteralKind::X))
}

fn only_ignores_case(flags: &Flags) -> bool {
    flags.items.iter().all(|item| item.kind == FlagsItemKind::Flag(Flag::CaseInsensitive))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_cleaned_as_in_the_jvm_and_matches_whole_names() {
        let filter = TopicFilter::include(r#" "a\.\d+, (?i)b[x-z_-]*" "#).unwrap();
        assert_eq!(filter.pattern, r"a\.\d+|(?i)b[x-z_-]*");
        let allowed = ["a.1", "a.1x", "xa.1", "BX-", "A.1"].map(|name| filter.allows(name, true));
        assert_eq!(allowed, [true, false, false, true, false]);
    }

    #[test]
    fn an_exclusion_from_an_inclusion_is_one_pattern_that_peers_read_back() {
        let filter = TopicFilter::include_except("'a.*, b'", "(?i)AB,ac").unwrap();
        assert_eq!(filter.pattern, "(?!(?:(?i)AB|ac)$)(?:a.*|b)");
        for filter in [TopicFilter::include(&filter.pattern).unwrap(), filter] {
            let allowed = ["a", "ab", "abc", "ac", "b", "B"].map(|name| filter.allows(name, true));
            assert_eq!(allowed, [true, false, true, false, true, false]);
        }
        let nested = TopicFilter::include_except("(?!a).*", "b").unwrap_err().to_string();
        assert!(nested.contains("registers one pattern"), "{nested}");
    }

    #[test]
    fn a_lookahead_rules_out_the_names_that_start_with_it() {
        let filter = TopicFilter::exclude("^(?!a|b).+").unwrap();
        assert_eq!(["ax", "b", "xa"].map(|name| filter.allows(name, true)), [true, true, false]);
    }

    #[test]
    fn internal_topics_are_left_out_of_both_kinds_unless_asked_for() {
        for filter in [TopicFilter::include(".*"), TopicFilter::exclude("x")].map(Result::unwrap) {
            for topic in ["__consumer_offsets", "__transaction_state"] {
                assert!(!filter.allows(topic, true) && filter.allows(topic, false), "{topic}");
            }
            assert!(filter.allows("__other", true));
        }
    }

    #[test]
    fn what_java_may_read_differently_is_refused() {
        let patterns = [
            "a*+a",
            "a(?!a).*",
            "(?!a)b|c",
            "(?!a)*b",
            "(?!(?!a))b",
            r"(a)\1",
            "[[:alpha:]]",
            "[^a[b]]",
            "[a-z&&b]",
            "[a~~b]",
            "[--a]",
            r"\<a",
            r"\p{Punct}",
            "(?U)a",
            "(?P<n>a)",
            r"\Qa\E",
            "a{1,3}",
            "a)|(b",
            "\u{212a}",
        ];
        for pattern in patterns {
            assert!(
                matches!(TopicFilter::include(pattern), Err(Error::Filter { .. })),
                "{pattern}"
            );
        }
    }
}
