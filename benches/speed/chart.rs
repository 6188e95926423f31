//! Draws the rates as bars, in SVG.

use std::fmt::Write;

use crate::programs::OURS;

const ROW: usize = 20;
const LABELS_WIDTH: usize = 190;
const LONGEST_BAR: f64 = 440.0;

/// Each group is a codec, with the programs and their millions of records a second.
pub(crate) fn chart(groups: &[(&str, Vec<(&str, f64)>)]) -> String {
    let rates = groups.iter().flat_map(|(_, bars)| bars).map(|(_, rate)| *rate);
    let scale = LONGEST_BAR / rates.fold(0.0, f64::max);
    let (mut body, mut y) = (String::new(), 2 * ROW);
    for (codec, bars) in groups {
        writeln!(body, r#"<text x="10" y="{}" font-weight="bold">{codec}</text>"#, y + 13).unwrap();
        for (name, rate) in bars {
            let (width, colour) = (rate * scale, if *name == OURS { "#c2410c" } else { "#94a3b8" });
            writeln!(
                body,
                r#"<g transform="translate({LABELS_WIDTH} {y})"><text x="-8" y="13" text-anchor="end">{name}</text><rect width="{width:.0}" height="16" fill="{colour}"/><text x="{:.0}" y="13">{rate:.1}</text></g>"#,
                width + 6.0
            )
            .unwrap();
            y += ROW;
        }
        y += ROW / 2;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="20">Million 100-byte records read a second</text>
{body}</svg>
"#
    )
}
