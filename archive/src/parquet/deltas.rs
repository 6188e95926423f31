//! Checks a page of strings in one of the delta encodings, before the `parquet` crate decodes it.
//!
//! Such a page starts with the lengths of its strings, or with those of their prefixes and then of
//! their suffixes. The decoder reserves memory for as many lengths as each list claims.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::pages::problem;

/// The decoder takes up to 8 bytes for each.
const MAX_STRINGS: u64 = 16 << 20;

/// Returns how many bytes the strings of `page` repeat from those before them.
pub(super) fn check(page: &Page, column: &ColumnDescriptor) -> Result<u64> {
    let has_prefixes = match page.encoding() {
        Encoding::DELTA_BYTE_ARRAY => true,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => false,
        _ => return Ok(0),
    };
    let most = u64::from(page.num_values()).min(MAX_STRINGS);
    let repeated = values_of(page, column).and_then(|values| measure(values, has_prefixes, most));
    repeated.map_or_else(
        || problem(format!("a page is damaged, or has more than {MAX_STRINGS} strings")),
        Ok,
    )
}

fn measure(mut values: &[u8], has_prefixes: bool, most: u64) -> Option<u64> {
    // A page of nulls may have no list at all.
    if values.is_empty() {
        return Some(0);
    }
    let (count, sum) = take_lengths(&mut values, most)?;
    match has_prefixes {
        true => (take_lengths(&mut values, most)?.0 == count).then_some(sum),
        false => Some(0),
    }
}

/// What follows the page's levels.
fn values_of<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    match page {
        Page::DataPage { buf, num_values, rep_level_encoding, def_level_encoding, .. } => {
            let mut rest = &buf[..];
            let levels = [
                (column.max_rep_level(), rep_level_encoding),
                (column.max_def_level(), def_level_encoding),
            ];
            for (highest, encoding) in levels.into_iter().filter(|(highest, _)| *highest > 0) {
                let len = match encoding {
                    Encoding::RLE => u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?),
                    _ => num_values.checked_mul(highest.ilog2() + 1)?.div_ceil(8),
                };
                rest = rest.get(len as usize..)?;
            }
            Some(rest)
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
            buf.get(*rep_levels_byte_len as usize + *def_levels_byte_len as usize..)
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Takes a list of at most `most` lengths in the encoding `DELTA_BINARY_PACKED`, and returns their
/// number and their sum.
fn take_lengths(input: &mut &[u8], most: u64) -> Option<(u64, u64)> {
    let (block_len, miniblocks, count) = (varint(input)?, varint(input)?, varint(input)?);
    let miniblock_len = block_len.checked_div(miniblocks).filter(|&len| len > 0)?;
    let mut length = zigzag(input)?;
    let mut sum = u64::from(u32::try_from(length).ok().filter(|_| count <= most)?);
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let least_delta = zigzag(input)?;
        for &width in input.split_off(..usize::try_from(miniblocks).ok()?)? {
            // The widths of unused miniblocks may be anything.
            if left == 0 {
                break;
            }
            let width = Some(u64::from(width)).filter(|&width| width <= 32)?;
            let packed =
                input.split_off(..usize::try_from(miniblock_len.checked_mul(width)? / 8).ok()?)?;
            for index in 0..left.min(miniblock_len) {
                length = length.wrapping_add(least_delta);
                length = length.wrapping_add(bits(packed, index * width, width) as i32);
                sum += u64::try_from(length).ok()?;
            }
            left = left.saturating_sub(miniblock_len);
        }
    }
    Some((count, sum))
}

fn bits(packed: &[u8], start: u64, width: u64) -> u32 {
    let bytes = packed.get((start / 8) as usize..).unwrap_or_default().iter().take(5);
    let word = bytes.rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    (word >> (start % 8) & ((1 << width) - 1)) as u32
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let len = input.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        input.split_off(..len)?.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)),
    )
}

fn zigzag(input: &mut &[u8]) -> Option<i32> {
    let number = u32::try_from(varint(input)?).ok()?;
    Some((number >> 1) as i32 ^ -((number & 1) as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths 7, 5, 3, 1, 2, 3, 4 and 5, as in the second example of Parquet's specification.
    const EIGHT: &[u8] = b"\x80\x01\x04\x08\x0e\x03\x02\xff\xff\xff\xc0\x3f\0\0\0\0\0\0";
    /// A list that claims 2 to the power of 28 lengths, all 0.
    const HUGE: &[u8] = b"\x80\x80\x80\x80\x01\x01\x80\x80\x80\x80\x01\0\0\0";

    #[test]
    fn prefixes_are_added_up() {
        assert_eq!(measure(&EIGHT.repeat(2), true, 8), Some(30));
        assert_eq!(measure(EIGHT, false, 8), Some(0));
    }

    #[test]
    fn a_list_that_is_too_long_cut_off_or_unlike_the_other_is_refused() {
        assert_eq!(measure(EIGHT, false, 7), None);
        assert_eq!(measure(HUGE, false, MAX_STRINGS), None);
        assert_eq!(measure(&[EIGHT, HUGE].concat(), true, MAX_STRINGS), None);
        assert_eq!(measure(&[EIGHT, b"\x80\x01\x04\x01\0"].concat(), true, 8), None);
        assert_eq!(measure(&EIGHT[..EIGHT.len() - 1], false, 8), None);
    }
}
