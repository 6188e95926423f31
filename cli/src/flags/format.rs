use std::str::FromStr;

use clap::Args;

use crate::format::{Format, Piece, unescape};

#[derive(Debug, Args)]
#[command(next_help_heading = "Records out")]
pub(crate) struct FormatFlags {
    /// Print each key, and this between it and the value
    #[arg(short = 'K', value_name = "DELIMITER", allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// Print this after each record, in place of a newline
    #[arg(short = 'D', value_name = "DELIMITER", allow_hyphen_values = true)]
    delimiter: Option<Delimiter>,
    /// Print a null key or value as NULL, not as nothing
    #[arg(short = 'Z')]
    show_null: bool,
    /// Print by a template, which overrides -K and -D: %t topic, %p partition, %o offset, %k key,
    /// %s value, %K and %S their lengths (-1 for null), %R the value's length in 4 bytes; \n \r \t \xNN
    #[arg(short = 'f', value_name = "FORMAT", allow_hyphen_values = true)]
    template: Option<Template>,
    /// Print a JSON object a line, which `produce -J` reads back with no loss
    #[arg(short = 'J', conflicts_with_all = ["key_delimiter", "delimiter", "template"])]
    json: bool,
}

/// Bytes, spelled with the escapes of a template.
#[derive(Clone, Debug)]
pub(crate) struct Delimiter(pub(crate) Vec<u8>);

#[derive(Clone, Debug)]
struct Template(Vec<Piece>);

impl FormatFlags {
    /// The form that the flags ask for, if there are any.
    pub(crate) fn chosen(&self) -> Option<Format> {
        let is_plain = self.key_delimiter.is_some() || self.delimiter.is_some() || self.show_null;
        (is_plain || self.template.is_some() || self.json).then(|| self.format())
    }

    /// The form that the flags ask for; with none of them, the value and a newline.
    pub(crate) fn format(&self) -> Format {
        if self.json {
            return Format::Json;
        }
        let text = |Delimiter(bytes): &Delimiter| Piece::text(bytes.clone());
        let pieces = match &self.template {
            Some(Template(pieces)) => pieces.clone(),
            None => {
                let key = self.key_delimiter.iter().flat_map(|after| [Piece::Key, text(after)]);
                let end = self.delimiter.as_ref().map_or(Piece::Byte(b'\n'), text);
                key.chain([Piece::Value, end]).collect()
            }
        };
        Format::Template { pieces, null: if self.show_null { b"NULL" } else { b"" } }
    }
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        unescape(text).map(Self)
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Piece::parse_all(text).map(Self)
    }
}
