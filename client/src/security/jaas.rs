//! The options of the login module in a Java client's `sasl.jaas.config`.
//!
//! No error quotes the text, since any part of it may be the password.

use std::iter::Peekable;
use std::str::Chars;

use crate::settings::{Secret, Value};

const FORM: &str = r#"it must have the form MODULE required username="USER" password="PASSWORD";"#;

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

/// The user and the password, for PLAIN and SCRAM.
pub(super) fn credentials(entry: &str) -> Result<(String, String), String> {
    let (mut user, mut password) = (None, None);
    for (key, value) in options(entry, &["PlainLoginModule", "ScramLoginModule"])? {
        match key.as_str() {
            "username" => user = Some(resolved(value)?),
            "password" => password = Some(resolved(value)?),
            "tokenauth" if value.eq_ignore_ascii_case("true") => {
                return Err("delegation tokens are not supported".to_owned());
            }
            _ => {}
        }
    }
    user.zip(password).ok_or_else(|| FORM.to_owned())
}

/// The names and values that accompany a token, for OAUTHBEARER.
pub(super) fn extensions(entry: &str) -> Result<Vec<(String, String)>, String> {
    let mut extensions = Vec::new();
    for (key, value) in options(entry, &["OAuthBearerLoginModule"])? {
        if let Some(name) = key.strip_prefix("extension_") {
            extensions.push((name.to_owned(), resolved(value)?));
        }
    }
    Ok(extensions)
}

fn options(entry: &str, modules: &[&str]) -> Result<Vec<(String, String)>, String> {
    let tokens = tokens(entry).ok_or_else(|| format!("a quote is not closed; {FORM}"))?;
    let tokens = tokens.strip_suffix(&[Token::End]).unwrap_or(&tokens);
    let [Token::Text(module), Token::Text(_control_flag), options @ ..] = tokens else {
        return Err(FORM.to_owned());
    };
    if !module.rsplit_once('.').is_some_and(|(_, class)| modules.contains(&class)) {
        let modules = modules.join(" or ");
        return Err(format!("only Kafka's {modules} is supported with this sasl.mechanism"));
    }
    let option = |tokens: &[Token]| match tokens {
        [Token::Text(key), Token::Equals, Token::Text(value)] => Ok((key.clone(), value.clone())),
        _ => Err(FORM.to_owned()),
    };
    options.chunks(3).map(option).collect()
}

/// A reference that no config provider has replaced is read as a [`Secret`], and is never sent.
fn resolved(value: String) -> Result<String, String> {
    if !(value.starts_with("${") && value.ends_with('}') && value.contains(':')) {
        return Ok(value);
    }
    let mut secret = Secret::default();
    secret.read(&value)?;
    secret.reveal().map_err(|error| error.to_string())
}

/// Returns `None` if a quote is not closed.
fn tokens(entry: &str) -> Option<Vec<Token>> {
    let (mut chars, mut tokens) = (entry.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, first)?),
            _ if first.is_whitespace() => continue,
            '/' if chars.next_if_eq(&'/').is_some() => {
                chars.find(|next| ['\n', '\r'].contains(next));
                continue;
            }
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.any(|next| next == '*') && chars.next_if_eq(&'/').is_none() {}
                continue;
            }
            _ => {
                let in_word = |next: &char| !next.is_whitespace() && !"=;\"'".contains(*next);
                let rest = std::iter::from_fn(|| chars.next_if(in_word));
                Token::Text(std::iter::once(first).chain(rest).collect())
            }
        });
    }
    Some(tokens)
}

/// Reads up to the closing quote, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            closing if closing == quote => return Some(text),
            '\\' => match chars.next()? {
                first @ '0'..='7' => octal(chars, first),
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                other => other,
            },
            other => other,
        });
    }
}

/// An octal escape has as many digits, up to three, as always fit in a byte.
fn octal(chars: &mut Peekable<Chars<'_>>, first: char) -> char {
    let more = std::iter::from_fn(|| chars.next_if(|next| next.is_digit(8)));
    let digits = std::iter::once(first).chain(more.take(if first <= '3' { 2 } else { 1 }));
    char::from(digits.fold(0, |byte, digit| byte * 8 + (digit as u8 - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

    #[test]
    fn options_are_read_however_they_are_quoted() {
        for (options, password) in [
            (r#"username="ann" password="a b;c=d";"#, "a b;c=d"),
            ("\n password = 'it\"s' \t username=ann ;", "it\"s"),
            (r#"username="ann" password="q\"b\\t\t\101\477""#, "q\"b\\t\tA'7"),
            ("serviceName=kafka username=ann password=p-1_$;", "p-1_$"),
            ("/* it's **/ username=ann // old\n password='//${a}'; // new", "//${a}"),
        ] {
            let found = credentials(&format!("{MODULE} {options}"));
            assert_eq!(found, Ok(("ann".to_owned(), password.to_owned())), "{options}");
        }
    }

    #[test]
    fn an_entry_that_cannot_be_used_is_refused_and_not_quoted() {
        for (entry, words) in [
            (format!(r#"{MODULE} username="ann" password="hunter2;"#), "not closed"),
            (format!(r#"{MODULE} username="ann" "hunter2";"#), "must have the form"),
            (format!(r#"{MODULE} password="hunter2";"#), "must have the form"),
            (format!("{MODULE} username=a password=hunter2; {MODULE};"), "must have the form"),
            (format!("{MODULE} username=a password=hunter2 tokenauth=true;"), "delegation"),
            ("com.sun.security.auth.module.Krb5LoginModule required;".to_owned(), "only Kafka's"),
            (format!("{MODULE} username=a password='${{vault:hunter2}}';"), "config.providers"),
            ("hunter2".to_owned(), "must have the form"),
        ] {
            let problem = credentials(&entry).unwrap_err();
            assert!(problem.contains(words) && !problem.contains("hunter2"), "{problem}");
        }
    }
}
