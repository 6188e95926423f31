//! The flags that give topics or groups other names on the target.

use clap::Args;
use kafka08::mirror::Routes;

use crate::failure::{Failure, Outcome};

#[derive(Debug, Args)]
pub(crate) struct RouteFlags {
    /// Use another name on the target. Later commands need only the source's. May be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,
    /// Put this before every name that is not renamed
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prefix: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct GroupRouteFlags {
    /// As --rename, for a group
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename_group: Vec<(String, String)>,
    /// As --prefix, for groups
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    group_prefix: Option<String>,
}

impl RouteFlags {
    pub(crate) fn routes(&self) -> Outcome<Routes> {
        routes(&self.rename, self.prefix.as_ref())
    }

    /// The source's names that are renamed.
    pub(crate) fn renamed(&self) -> impl Iterator<Item = &String> {
        self.rename.iter().map(|(old, _)| old)
    }
}

impl GroupRouteFlags {
    pub(crate) fn routes(&self) -> Outcome<Routes> {
        routes(&self.rename_group, self.group_prefix.as_ref())
    }
}

fn routes(renames: &[(String, String)], prefix: Option<&String>) -> Outcome<Routes> {
    let mut routes = prefix.into_iter().fold(Routes::default(), Routes::prefix);
    for (index, (old, new)) in renames.iter().enumerate() {
        if let Some((other, name)) =
            renames[..index].iter().find(|it| (it.0 == *old) != (it.1 == *new))
        {
            return Err(Failure::usage(format!("{other}={name} and {old}={new} cannot both hold")));
        }
        routes = routes.rename(old, new);
    }
    Ok(routes)
}

fn parse_rename(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((old, new)) if !old.is_empty() && !new.is_empty() => {
            Ok((old.to_owned(), new.to_owned()))
        }
        _ => Err("expected OLD=NEW"),
    }
}
