//! A file is refused by name, or can be applied to every configuration. Any text, escaped as Java
//! would write it, reads back as the same key and value.

#![no_main]

use kafka08_client::{ClientConfig, FetchConfig, ProducerConfig, Properties, Settings};
use kafka08_consumer::ConsumerConfig;
// For its allocator.
use kafka08_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match Properties::parse("the.file", data) {
        Ok(properties) => {
            apply::<ClientConfig>(&properties);
            apply::<FetchConfig>(&properties);
            apply::<ProducerConfig>(&properties);
            apply::<ConsumerConfig>(&properties);
        }
        // No one line makes a file binary.
        Err(error) if data.contains(&0) => assert!(error.to_string().starts_with("the.file: ")),
        Err(error) => assert!(error.to_string().starts_with("the.file, line "), "{error}"),
    }
    if let Some((key, value)) = String::from_utf8_lossy(data).split_once('=') {
        let line = format!("{}={}\n", escaped(key), escaped(value));
        let properties = Properties::parse("the.file", line.as_bytes()).unwrap();
        assert_eq!(properties.get(key), Some(value.trim()));
    }
});

fn apply<S: Settings>(properties: &Properties) {
    if let Err(error) = S::from_properties(properties) {
        assert!(error.to_string().starts_with("the.file, line "), "{error}");
    }
}

fn escaped(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit).map(char::from) {
        Ok(plain) if plain.is_ascii_alphanumeric() => plain.to_string(),
        Ok(sign @ ' '..='~') => format!("\\{sign}"),
        _ => format!("\\u{unit:04X}"),
    };
    text.encode_utf16().map(escape).collect()
}
