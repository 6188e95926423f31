use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use super::abridged;

/// Longer than any sensible setting, and short enough to add to an instant or send as an `i32`.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);

/// The type of a setting: it can be read from a property's text, and shown as such.
pub trait Value: Debug {
    /// Replaces the value by parsing `text`. The error says what would be allowed.
    fn read(&mut self, text: &str) -> Result<(), String>;

    /// The text that reads back as this value.
    fn show(&self) -> String;

    /// Lowers the value to the largest that [`read`](Self::read) can give, if the type has such a limit.
    fn cap(&mut self) {}
}

impl Value for String {
    fn read(&mut self, text: &str) -> Result<(), String> {
        text.clone_into(self);
        Ok(())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

macro_rules! plain_values {
    ($($type:ty: $expected:literal),*) => {$(
        impl Value for $type {
            fn read(&mut self, text: &str) -> Result<(), String> {
                let parsed = text.to_ascii_lowercase().parse();
                *self = parsed.map_err(|_| format!("{:?} is not {}", abridged(text), $expected))?;
                Ok(())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
plain_values!(usize: "a whole number from 0", u64: "a whole number from 0", f64: "a number");

/// The short forms are librdkafka's.
impl Value for bool {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = match &*text.to_ascii_lowercase() {
            "true" | "t" | "1" => true,
            "false" | "f" | "0" => false,
            _ => return Err(format!("{:?} is not true or false", abridged(text))),
        };
        Ok(())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for PathBuf {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = text.into();
        Ok(())
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

/// Milliseconds, or a number with one of Spark's units.
impl Value for Duration {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match &*unit.to_ascii_lowercase() {
            "us" => 1e-6,
            "" | "ms" => 1e-3,
            "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => f64::NAN,
        };
        let seconds = number.trim().parse().unwrap_or(f64::NAN) * unit;
        let parsed = Self::try_from_secs_f64(seconds).map_err(|_| {
            let text = abridged(text);
            format!("{text:?} is not a time; give milliseconds, or a number with ms, s, min or h")
        })?;
        *self = parsed.min(LONGEST);
        Ok(())
    }

    fn show(&self) -> String {
        self.as_millis().to_string()
    }

    fn cap(&mut self) {
        *self = LONGEST.min(*self);
    }
}

/// Unset when empty, or when a time or a count is negative, as the JVM writes it.
impl<T: Value + Default> Value for Option<T> {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let mut value = T::default();
        *self = match value.read(text) {
            _ if text.is_empty() => None,
            Err(_) if matches!(text.parse::<i64>(), Ok(..0)) => None,
            read => read.map(|()| Some(value))?,
        };
        Ok(())
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }

    fn cap(&mut self) {
        self.iter_mut().for_each(T::cap);
    }
}

/// Makes an enum a setting's [`Value`]. Each variant has a name, and may have other spellings.
#[macro_export]
macro_rules! named_values {
    ($type:ty { $($variant:ident = $name:literal $(| $alias:literal)*),+ $(,)? }) => {
        impl $crate::Value for $type {
            fn read(&mut self, text: &str) -> Result<(), String> {
                *self = match &*text.to_ascii_lowercase() {
                    $($name $(| $alias)* => Self::$variant,)+
                    _ => {
                        let text = $crate::abridged(text);
                        return Err(format!("{text:?} is not one of {}", [$($name),+].join(", ")));
                    }
                };
                Ok(())
            }

            fn show(&self) -> String {
                match self {
                    $(Self::$variant => $name.to_owned(),)+
                }
            }
        }
    };
}
