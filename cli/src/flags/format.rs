//! The flags that choose how records are printed: `-K`, `-D`, `-Z`, `-f` and `-J`.

use std::str::FromStr;

use clap::Args;

use crate::format::{Format, Token, unescape};

#[derive(Debug, Args)]
#[command(next_help_heading = "Records out")]
pub(crate) struct FormatFlags {
    /// Print the key and this delimiter before each value
    #[arg(short = 'K', value_name = "DELIMITER", allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// Print this delimiter after each record, instead of a newline
    #[arg(short = 'D', value_name = "DELIMITER", allow_hyphen_values = true)]
    delimiter: Option<Delimiter>,
    /// Print NULL for a null key or value, instead of nothing
    #[arg(short = 'Z')]
    show_null: bool,
    /// Print by a template, which overrides -K and -D: %t topic, %p partition, %o offset, %k key,
    /// %s value, %K and %S their lengths (-1 for null), %R the value's length in 4 bytes,
    /// %T timestamp (-1 for none), %h headers; \n \r \t \xNN
    #[arg(short = 'f', value_name = "FORMAT", allow_hyphen_values = true)]
    #[arg(value_parser = Token::parse_all)]
    template: Option<Template>,
    /// Print each record as a line of JSON, which `produce -J` reads back without loss
    #[arg(short = 'J', conflicts_with_all = ["key_delimiter", "delimiter", "template"])]
    json: bool,
}

/// The bytes of a delimiter, which is written with the same escapes as a template.
#[derive(Clone, Debug)]
pub(crate) struct Delimiter(pub(crate) Vec<u8>);

/// An alias, because clap takes a plain `Vec` for a flag that may be repeated.
type Template = Vec<Token>;

impl FormatFlags {
    /// The format that the flags select, or `None` if no format flag was given.
    pub(crate) fn chosen(&self) -> Option<Format> {
        let is_plain = self.key_delimiter.is_some() || self.delimiter.is_some() || self.show_null;
        (is_plain || self.template.is_some() || self.json).then(|| self.format())
    }

    /// The format that the flags select. The default is the value and a newline.
    pub(crate) fn format(&self) -> Format {
        if self.json {
            return Format::Json;
        }
        let text = |Delimiter(bytes): &Delimiter| Token::text(bytes.clone());
        let tokens = match &self.template {
            Some(tokens) => tokens.clone(),
            None => {
                let key = self.key_delimiter.iter().flat_map(|after| [Token::Key, text(after)]);
                let end = self.delimiter.as_ref().map_or(Token::Byte(b'\n'), text);
                key.chain([Token::Value, end]).collect()
            }
        };
        Format::Template { tokens, null: if self.show_null { b"NULL" } else { b"" } }
    }
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        unescape(text).map(Self)
    }
}
