//! Spark's storage levels.

use std::str::FromStr;

use kafka08_client::settings::Value;

/// Where and in which form blocks are kept, by Spark's names.
///
/// A `_2` level is the same as its plain one: the second copy is the log, or Kafka.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Debug, derive_more::Display)]
#[debug("{name}")]
pub struct StorageLevel {
    name: &'static str,
}

/// Why a name is no usable [`StorageLevel`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownLevel(String);

macro_rules! levels {
    ($($(#[$doc:meta])* $name:ident, $twice:ident;)*) => {
        impl StorageLevel {
            $(
                $(#[$doc])*
                pub const $name: Self = Self { name: stringify!($name) };
                #[doc = concat!("The same as [`", stringify!($name), "`](Self::", stringify!($name), ").")]
                pub const $twice: Self = Self { name: stringify!($twice) };
            )*
            /// Every level.
            pub const ALL: [Self; 10] = [$(Self::$name, Self::$twice),*];
        }
    };
}

levels! {
    /// Message sets on disk.
    DISK_ONLY, DISK_ONLY_2;
    /// Decoded pairs in memory. Fetching pauses when it is full.
    MEMORY_ONLY, MEMORY_ONLY_2;
    /// Message sets in memory. Fetching pauses when it is full.
    MEMORY_ONLY_SER, MEMORY_ONLY_SER_2;
    /// Decoded pairs in memory, and message sets on disk when it is full.
    MEMORY_AND_DISK, MEMORY_AND_DISK_2;
    /// Message sets in memory, and on disk when it is full.
    MEMORY_AND_DISK_SER, MEMORY_AND_DISK_SER_2;
}

impl StorageLevel {
    /// Whether blocks may be kept in memory.
    pub(crate) fn uses_memory(self) -> bool {
        self.name.contains("MEMORY")
    }

    /// Whether blocks may be kept on disk.
    pub fn uses_disk(self) -> bool {
        self.name.contains("DISK")
    }

    /// Whether blocks in memory hold decoded pairs.
    pub(crate) fn holds_decoded(self) -> bool {
        self.uses_memory() && !self.name.contains("_SER")
    }
}

impl Default for StorageLevel {
    fn default() -> Self {
        Self::MEMORY_AND_DISK_SER_2
    }
}

impl FromStr for StorageLevel {
    type Err = UnknownLevel;

    fn from_str(text: &str) -> Result<Self, UnknownLevel> {
        let name = text.to_ascii_uppercase();
        let problem = || match &*name {
            "NONE" => {
                "NONE keeps a block nowhere, so no record could be delivered; use DISK_ONLY".into()
            }
            "OFF_HEAP" => "OFF_HEAP is Spark's external store, a way around the JVM's garbage \
                collector; use MEMORY_ONLY_SER, or a BlockStore of your own"
                .into(),
            _ => format!("{text:?} is not one of {}", Self::ALL.map(|level| level.name).join(", ")),
        };
        Self::ALL
            .into_iter()
            .find(|level| level.name == name)
            .ok_or_else(|| UnknownLevel(problem()))
    }
}

impl Value for StorageLevel {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = text.parse::<Self>().map_err(|error| error.to_string())?;
        Ok(())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_sparks_names_has_its_flags() {
        let table = [
            ("DISK_ONLY", true, false, false),
            ("MEMORY_ONLY", false, true, true),
            ("MEMORY_ONLY_SER", false, true, false),
            ("MEMORY_AND_DISK", true, true, true),
            ("MEMORY_AND_DISK_SER", true, true, false),
        ];
        for (name, disk, memory, decoded) in table {
            for name in [name.to_owned(), format!("{name}_2")] {
                let level: StorageLevel = name.parse().unwrap();
                let flags = (level.uses_disk(), level.uses_memory(), level.holds_decoded());
                assert_eq!((level.to_string(), flags), (name, (disk, memory, decoded)));
            }
        }
        assert_eq!(StorageLevel::default().to_string(), "MEMORY_AND_DISK_SER_2");
    }

    #[test]
    fn none_off_heap_and_unknown_names_are_refused_with_a_reason() {
        let refusal = |name: &str| name.parse::<StorageLevel>().unwrap_err().to_string();
        assert!(refusal("NONE").contains("nowhere"));
        assert!(refusal("OFF_HEAP").contains("MEMORY_ONLY_SER"));
        assert!(refusal("MEMORY").contains("not one of DISK_ONLY, DISK_ONLY_2"));
    }
}
