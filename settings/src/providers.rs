//! The references `${PROVIDER:[PATH:]KEY}` of Java's `config.providers`.
//!
//! No error quotes what a reference stands for.

use std::collections::{HashMap, HashSet};
use std::env;
use std::path::{Component, Path};

use regex::Regex;

use super::dialect::Dialect;
use super::{Properties, SettingError, abridged, read_at_most};

const PROVIDERS: &str = "config.providers";
/// With [`LONGEST_FILE_BYTES`], this bounds the time and the memory that one file can demand.
const MOST_REFERENCES: usize = 256;
const LONGEST_FILE_BYTES: u64 = 256 << 10;

impl Properties {
    /// Replaces the references to the providers that `config.providers` declares, and removes the
    /// declarations. [`Settings::apply`](crate::Settings::apply) calls it.
    ///
    /// A reference that cannot be resolved is an error in the value of one of the `needed` keys.
    /// In any other it stays, until a later call needs that key.
    pub fn resolve_references(&mut self, needed: &[&str]) -> Result<(), SettingError> {
        let declarations =
            Self(self.0.extract_if(.., |property| is_declaration(&property.key)).collect());
        let mut providers = Providers::declared_in(&declarations);
        for property in &mut self.0 {
            match providers.substitute(&property.value) {
                Ok(value) => property.value = value,
                Err(problem) => property.unresolved = Some(problem),
            }
        }
        let mut seen = HashSet::new();
        for property in self.0.iter().rev().filter(|it| needed.contains(&it.key.as_str())) {
            if let (true, Some(problem)) = (seen.insert(&property.key), &property.unresolved) {
                return Err(property.error(problem.clone()));
            }
        }
        // What is left of those has been overridden.
        self.0.retain(|it| it.unresolved.is_none() || !needed.contains(&it.key.as_str()));
        Ok(())
    }
}

pub(crate) fn is_declaration(key: &str) -> bool {
    key.strip_prefix(PROVIDERS).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

struct Providers<'a> {
    /// The value of each `config.providers.NAME.SETTING`, by `NAME.SETTING`.
    settings: HashMap<&'a str, &'a str>,
    names: Vec<&'a str>,
    references: usize,
}

impl<'a> Providers<'a> {
    fn declared_in(declarations: &'a Properties) -> Self {
        let settings =
            declarations.iter().filter_map(|(key, it)| Some((key.get(PROVIDERS.len() + 1..)?, it)));
        let names = declarations.get(PROVIDERS).unwrap_or_default().split(',').map(str::trim);
        let mut names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        names.sort_unstable();
        Self { settings: settings.collect(), names, references: 0 }
    }

    fn substitute(&mut self, value: &str) -> Result<String, String> {
        let mut result = String::new();
        for piece in value.split_inclusive('}') {
            let reference = piece.strip_suffix('}').and_then(|it| it.rsplit_once("${"));
            let declared = reference.and_then(|(before, reference)| {
                let (name, rest) = reference.split_once(':')?;
                // `${file:PATH}` has no key. It is a `Secret`, which is read at each use.
                let is_secret = name == "file" && !rest.contains(':');
                let is_declared = self.names.binary_search(&name).is_ok();
                (is_declared && !is_secret).then_some((before, name, rest))
            });
            let Some((before, name, rest)) = declared else {
                result.push_str(piece);
                continue;
            };
            let (path, key) = rest.split_once(':').unwrap_or(("", rest));
            let found = self.look_up(name, path, key).map_err(|problem| {
                format!("cannot resolve ${{{}}}: {problem}", abridged(&format!("{name}:{rest}")))
            })?;
            result.extend([before, &found]);
        }
        Ok(result)
    }

    fn look_up(&mut self, name: &str, path: &str, key: &str) -> Result<String, String> {
        self.references += 1;
        if self.references > MOST_REFERENCES {
            return Err(format!("there are more than {MOST_REFERENCES} references"));
        }
        let setting = |setting: &str| self.settings.get(&*format!("{name}.{setting}")).copied();
        let class = setting("class").ok_or_else(|| format!("set {PROVIDERS}.{name}.class"))?;
        let read = |path: &Path| {
            if !is_allowed(path, setting("param.allowed.paths").unwrap_or_default()) {
                return Err(format!("{PROVIDERS}.{name}.param.allowed.paths does not allow it"));
            }
            read_at_most(path, LONGEST_FILE_BYTES)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()))
        };
        match class.rsplit('.').next().unwrap_or_default() {
            "FileConfigProvider" | "DirectoryConfigProvider" if path.is_empty() => {
                Err(format!("write it as ${{{name}:PATH:KEY}}"))
            }
            "FileConfigProvider" => {
                let file = Properties::parse_as(path, &read(path.as_ref())?, Some(Dialect::Java));
                let file =
                    file.map_err(|it| format!("{}: {}", it.origin.unwrap_or(it.key), it.problem))?;
                let property = file.0.into_iter().rfind(|property| property.key == key);
                property.map(|it| it.value).ok_or_else(|| "the file has no such key".to_owned())
            }
            "DirectoryConfigProvider" => String::from_utf8(read(&Path::new(path).join(key))?)
                .map_err(|_| "the file is not UTF-8".to_owned()),
            "EnvVarConfigProvider" if !path.is_empty() => {
                Err(format!("write it as ${{{name}:VARIABLE}}"))
            }
            "EnvVarConfigProvider" => {
                let pattern = setting("param.allowlist.pattern").unwrap_or(".*");
                if !Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|it| it.is_match(key)) {
                    return Err(format!(
                        "{PROVIDERS}.{name}.param.allowlist.pattern does not allow it"
                    ));
                }
                env::var(key).map_err(|_| "the variable is not set, or not UTF-8".to_owned())
            }
            _ => Err(format!(
                "{:?} cannot run here; use FileConfigProvider, DirectoryConfigProvider or \
                 EnvVarConfigProvider",
                abridged(class)
            )),
        }
    }
}

/// Whether `path` is within one of the `allowed` paths, which commas separate. None allows all.
fn is_allowed(path: &Path, allowed: &str) -> bool {
    let mut allowed_paths = allowed.split(',').map(str::trim).filter(|it| !it.is_empty());
    let climbs = path.components().any(|component| component == Component::ParentDir);
    allowed.is_empty() || (!climbs && allowed_paths.any(|allowed| path.starts_with(allowed)))
}
