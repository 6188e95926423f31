//! The names that topics and groups have on the target.

use std::collections::BTreeMap;

use crate::CopyError;

/// Gives the source's topics, or its groups, other names on the target. The target stores each name
/// with the first copy or move, so later commands need not be told.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    renamed: BTreeMap<String, String>,
    prefix: Option<String>,
}

impl Routes {
    /// Calls `source` by the name `target`, with no prefix.
    #[must_use]
    pub fn rename(mut self, source: impl Into<String>, target: impl Into<String>) -> Self {
        self.renamed.insert(source.into(), target.into());
        self
    }

    /// Puts `prefix` before every name that is not renamed.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// The name that is asked for, if any is.
    pub(crate) fn of(&self, source: &str) -> Option<String> {
        let prefixed = || Some(format!("{}{source}", self.prefix.as_ref()?));
        self.renamed.get(source).cloned().or_else(prefixed)
    }

    /// Fails if a name is to be changed that is not among those that `is_chosen`. If it was
    /// misspelt, what it stands for would get its old name for good.
    pub(crate) fn check(&self, is_chosen: impl Fn(&str) -> bool) -> Result<(), CopyError> {
        let Some(name) = self.renamed.keys().find(|name| !is_chosen(name)) else { return Ok(()) };
        let problem = format!("{name:?} is to be renamed, but is not among those that were chosen");
        Err(kafka08_consumer::Error::Invalid(problem).into())
    }
}
