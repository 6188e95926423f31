//! Typed settings that can also be filled from Java properties.
//!
//! Each configuration is declared once, with [`settings!`]. That declaration gives its fields,
//! defaults, builder methods, property names and documentation.
//!
//! ```
//! use std::time::Duration;
//!
//! use kafka08_settings::{Properties, Settings, settings};
//!
//! settings! {
//!     /// How to upload files.
//!     pub struct UploadConfig {
//!         /// How long one upload may take.
//!         "upload.timeout.ms" timeout: Duration = Duration::from_secs(30),
//!     }
//! }
//!
//! let config = UploadConfig::from_properties(&Properties::from([("upload.timeout.ms", "2min")]))?;
//! assert_eq!(config.timeout, Duration::from_secs(120));
//! # Ok::<(), kafka08_settings::SettingError>(())
//! ```

mod dialect;
mod file;
mod properties;
mod providers;
mod secret;
mod similar;
mod value;

pub use file::{abridged, read_at_most, refuse_url};
pub use properties::Properties;
pub use secret::Secret;
pub use similar::{is_misspelling, similar_names};
use thiserror::Error;
pub use value::Value;

/// A configuration whose fields have property names.
pub trait Settings: Default {
    /// Calls `visitor` with every setting, including those of nested configurations.
    /// [`settings!`] implements this.
    #[doc(hidden)]
    fn visit(&mut self, visitor: &mut dyn FnMut(Field<'_>));

    /// Replaces values that other programs accept and this configuration cannot use, each with a
    /// warning. [`apply`](Self::apply) calls it first. In [`settings!`], `adjusted_by` names it.
    fn adjust_properties(_properties: &mut Properties) {}

    /// Refuses an `unknown` key that must not be passed over, such as a misspelling of one that turns
    /// a safeguard on. `all` has the known keys too. In [`settings!`], `unknown_checked_by` names it.
    fn check_unknown(_unknown: &Properties, _all: &Properties) -> Result<(), SettingError> {
        Ok(())
    }

    /// Refuses `properties` that ask for something that these settings do not give.
    /// [`apply`](Self::apply) calls it last. In [`settings!`], `checked_by` names it.
    fn check_applied(&mut self, _properties: &Properties) -> Result<(), SettingError> {
        Ok(())
    }

    /// Applies `properties`, in order. A key that is unknown, or has no effect here, causes a warning
    /// through `tracing`. It is an error if it asks for a safeguard that would be missing.
    fn apply(&mut self, properties: &Properties) -> Result<(), SettingError> {
        let mut properties = properties.clone();
        properties.resolve_references(&known_keys::<Self>())?;
        Self::report_unknown(&properties)?;
        Self::adjust_properties(&mut properties);
        for property in &properties.0 {
            let key = property.key.as_str();
            let mut outcome = Ok(());
            self.visit(&mut |field| match field.value {
                _ if !field.keys.contains(&key) => {}
                Some(value) => outcome = value.read(property.value.trim()),
                None => tracing::warn!("the setting {key} has no effect:{}", field.doc),
            });
            outcome.map_err(|problem| property.error(problem))?;
        }
        self.check_applied(&properties)
    }

    /// The part of [`apply`](Self::apply) that refuses the unknown keys, or warns of them.
    fn report_unknown(properties: &Properties) -> Result<(), SettingError> {
        let known = known_keys::<Self>();
        let mut unknown = properties.clone();
        unknown.retain(|key| !known.contains(&key) && !providers::is_declaration(key));
        Self::check_unknown(&unknown, properties)?;
        for (key, _) in unknown.iter() {
            match similar_names(key, known.iter().copied()).first() {
                Some(nearest) => tracing::warn!("unknown setting {key:?}; did you mean {nearest}?"),
                None => tracing::warn!("unknown setting {:?}", abridged(key)),
            }
        }
        Ok(())
    }

    /// The defaults, changed by `properties`.
    fn from_properties(properties: &Properties) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        settings.apply(properties)?;
        Ok(settings)
    }

    /// Limits every duration to 24.8 days, as reading a property does. A value that was set in code,
    /// such as `Duration::MAX`, would otherwise overflow when it is added to an instant.
    fn capped(mut self) -> Self {
        self.visit(&mut |field| field.value.into_iter().for_each(Value::cap));
        self
    }

    /// Every property that is understood.
    fn describe() -> Vec<Description> {
        let mut all = Vec::new();
        Self::default().visit(&mut |Field { keys, doc, value }| {
            let default = value.map(|value| value.show());
            all.push(Description { keys, default, doc: doc.trim() });
        });
        all
    }
}

fn known_keys<S: Settings>() -> Vec<&'static str> {
    S::describe().iter().flat_map(|setting| setting.keys).copied().collect()
}

/// One row of the table of settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The property's name, and any other names for it.
    pub keys: &'static [&'static str],
    /// Its default, or `None` for a JVM property that has no effect here.
    pub default: Option<String>,
    /// What it does, or why it has no effect.
    pub doc: &'static str,
}

/// A setting that cannot be used.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{}{key}: {problem}", .origin.as_ref().map_or(String::new(), |origin| format!("{origin}: ")))]
#[non_exhaustive]
pub struct SettingError {
    /// The file and line, if it came from a file.
    pub origin: Option<String>,
    /// The property's name.
    pub key: String,
    /// What is wrong, and what is allowed.
    pub problem: String,
}

impl SettingError {
    /// Refuses the setting `key`.
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { origin: None, key: key.into(), problem: problem.into() }
    }
}

/// Text that is not a partition, a range of offsets or a batch id.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    /// Says that `text` is not what is `expected`.
    pub fn new(text: &str, expected: impl std::fmt::Display) -> Self {
        Self(format!("{:?} is not {expected}", abridged(text)))
    }
}

/// One setting of a configuration, as [`Settings::visit`] presents it.
#[derive(Debug)]
pub struct Field<'a> {
    /// The property's name, followed by its aliases.
    pub keys: &'static [&'static str],
    /// What it does, or why it has no effect.
    pub doc: &'static str,
    /// The field that holds it, or `None` for a property that is accepted and has no effect.
    pub value: Option<&'a mut dyn Value>,
}

/// Two configurations filled from one set of properties.
impl<A: Settings, B: Settings> Settings for (A, B) {
    fn visit(&mut self, visitor: &mut dyn FnMut(Field<'_>)) {
        self.0.visit(visitor);
        self.1.visit(visitor);
    }

    fn adjust_properties(properties: &mut Properties) {
        A::adjust_properties(properties);
        B::adjust_properties(properties);
    }

    fn check_unknown(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
        A::check_unknown(unknown, all)?;
        B::check_unknown(unknown, all)
    }

    fn check_applied(&mut self, properties: &Properties) -> Result<(), SettingError> {
        self.0.check_applied(properties)?;
        self.1.check_applied(properties)
    }
}

/// Declares a configuration: its settings with their property names and defaults, the
/// configurations nested in it, the JVM's properties that have no effect on it, and the functions
/// that adjust values which it cannot use and refuse what it cannot honour.
#[macro_export]
macro_rules! settings {
    (
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[doc = $field_doc:literal])* $key:literal $(| $alias:literal)* $field:ident: $type:ty = $default:expr,)*
        }
        $(nested { $($(#[$part_doc:meta])* $part:ident: $part_type:ty,)* })?
        $(without_effect { $($(#[doc = $reason:literal])* $($unused:literal)|+,)* })?
        $(adjusted_by { $adjust:path })?
        $(checked_by { $check:path })?
        $(unknown_checked_by { $check_unknown:path })?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $(#[doc = concat!("`", $key, "`:")] $(#[doc = $field_doc])* pub $field: $type,)*
            $($($(#[$part_doc])* pub $part: $part_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* $($($part: Default::default(),)*)? }
            }
        }

        impl $name {
            $(
                #[doc = concat!("Sets `", $key, "`.")]
                #[must_use]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )*
            $($(
                #[doc = concat!("Replaces `", stringify!($part), "`.")]
                #[must_use]
                pub fn $part(self, $part: impl Into<$part_type>) -> Self {
                    Self { $part: $part.into(), ..self }
                }
            )*)?
        }

        impl $crate::Settings for $name {
            fn visit(&mut self, visitor: &mut dyn FnMut($crate::Field<'_>)) {
                use $crate::Field;
                $(visitor(Field {
                    keys: &[$key $(, $alias)*],
                    doc: concat!($($field_doc),*),
                    value: Some(&mut self.$field),
                });)*
                $($($crate::Settings::visit(&mut self.$part, visitor);)*)?
                $($(visitor(Field { keys: &[$($unused),+], doc: concat!($($reason),*), value: None });)*)?
            }

            fn adjust_properties(_properties: &mut $crate::Properties) {
                $($adjust(_properties);)?
                $($(<$part_type as $crate::Settings>::adjust_properties(_properties);)*)?
            }

            fn check_unknown(
                _unknown: &$crate::Properties,
                _all: &$crate::Properties,
            ) -> ::std::result::Result<(), $crate::SettingError> {
                $($check_unknown(_unknown, _all)?;)?
                $($(<$part_type as $crate::Settings>::check_unknown(_unknown, _all)?;)*)?
                Ok(())
            }

            fn check_applied(
                &mut self,
                _properties: &$crate::Properties,
            ) -> ::std::result::Result<(), $crate::SettingError> {
                $($($crate::Settings::check_applied(&mut self.$part, _properties)?;)*)?
                $($check(self, _properties)?;)?
                Ok(())
            }
        }
    };
}
