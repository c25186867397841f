//! Files with one text a line, as editors and spreadsheets save them.
//!
//! Lines may end in LF, CRLF or CR. UTF-8 is recognised, and so are UTF-16 and UTF-32 with a byte
//! order mark, and alphabetic UTF-16 without one. Any other encoding cannot be told from the bytes.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

const BYTE_ORDER_MARK: char = '\u{feff}';
const DOS_END_OF_FILE: char = '\x1a';

/// The lines of `path` (`-` is standard input) that are not blank, each with its number.
pub fn read(path: &Path, encoding: Option<&'static Encoding>) -> Result<Vec<(usize, String)>> {
    let read = || {
        let mut bytes = Vec::new();
        if path == "-" {
            io::stdin().read_to_end(&mut bytes)?;
        } else {
            bytes = fs::read(path)?;
        }
        texts(&decode(&bytes, encoding)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Parses the value of `--encoding`.
pub fn encoding_named(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("try a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn decode(bytes: &[u8], chosen: Option<&'static Encoding>) -> Result<String> {
    match bytes {
        [0xff, 0xfe, 0, 0, rest @ ..] => return decode_utf32(rest, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, rest @ ..] => return decode_utf32(rest, u32::from_be_bytes),
        _ => {}
    }
    // A byte order mark overrides the encoding that the decoder starts with.
    let mut decoder = chosen.unwrap_or_else(|| guess(bytes)).new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(room.context("it is too large")?);
    match decoder.decode_to_string_without_replacement(bytes, &mut text, true).0 {
        DecoderResult::InputEmpty => Ok(text),
        _ => bail!(
            "line {} is not {} text: save the file as UTF-8, or name its encoding, as in \
             --encoding windows-1252",
            lines(&text).count(),
            decoder.encoding().name(),
        ),
    }
}

/// UTF-16 with no mark shows in the upper halves of its characters, which for most alphabets
/// are control codes. A few zeros are no sign of it: fixed-width exports pad with them.
fn guess(bytes: &[u8]) -> &'static Encoding {
    let mostly_controls = |start| {
        let controls = bytes.iter().skip(start).step_by(2).filter(|&&byte| byte < b'\t').count();
        controls * 3 > bytes.len()
    };
    match (mostly_controls(0), mostly_controls(1)) {
        (true, false) => UTF_16BE,
        (false, true) => UTF_16LE,
        _ => UTF_8,
    }
}

fn decode_utf32(bytes: &[u8], number: fn([u8; 4]) -> u32) -> Result<String> {
    let character = |unit: &[u8]| char::from_u32(number(unit.try_into().ok()?));
    let text: Option<String> = bytes.chunks(4).map(character).collect();
    text.context("it starts as UTF-32 text but does not go on so: save it as UTF-8")
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split("\r\n").flat_map(|part| part.split(['\n', '\r']))
}

fn texts(contents: &str) -> Result<Vec<(usize, String)>> {
    // Joining files leaves their marks in the middle.
    let is_padding = |c: char| c.is_whitespace() || c == BYTE_ORDER_MARK;
    let mut texts = Vec::new();
    for (number, line) in (1..).zip(lines(contents.trim_end_matches(['\0', DOS_END_OF_FILE]))) {
        match line.trim_start_matches(is_padding).trim_end_matches(|c| is_padding(c) || c == '\0') {
            "" => {}
            text if text.contains('\0') => bail!(
                "line {number} holds a zero byte: save the file as UTF-8 text, or name its \
                 encoding, as in --encoding utf-16le"
            ),
            text => texts.push((number, text.to_owned())),
        }
    }
    if texts.is_empty() {
        bail!("it holds no text: write one text a line");
    }
    Ok(texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "a cat sat\r\n\r\n  café 猫 😀\t\r\n";

    fn parse(bytes: &[u8], encoding: Option<&'static Encoding>) -> Result<Vec<(usize, String)>> {
        texts(&decode(bytes, encoding)?)
    }

    #[test]
    fn every_way_to_save_a_text_reads_the_same() {
        let marked = format!("\u{feff}{TEXT}");
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(unit).collect()
        };
        let files: [Vec<u8>; 14] = [
            TEXT.into(),
            marked.clone().into(),
            TEXT.replace('\r', "").into(),
            TEXT.replace('\n', "").into(),
            TEXT.replace("  ", "\u{feff}").trim_end().into(),
            format!("{TEXT}\x1a\0\0\0").into(),
            TEXT.replace("sat", "sat\0").into(),
            TEXT.replace("sat", &format!("sat{}", "\0".repeat(200))).into(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(TEXT, u16::to_le_bytes),
            utf16(TEXT, u16::to_be_bytes),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ];
        for file in files {
            let expected = [(1, "a cat sat".to_owned()), (3, "café 猫 😀".to_owned())];
            assert_eq!(parse(&file, None).unwrap(), expected, "{file:?}");
        }
    }

    #[test]
    fn a_legacy_encoding_must_be_named() {
        let file = b"tea\r\ncaf\xe9\r\n";
        let message = parse(file, None).unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains("--encoding"), "{message}");
        assert_eq!(parse(file, encoding_named("latin1").ok()).unwrap()[1].1, "café");
    }

    #[test]
    fn empty_and_binary_files_are_refused() {
        for file in [&b""[..], b" \r\n\n", b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0>\0"] {
            assert!(parse(file, None).is_err(), "{file:?}");
        }
    }
}
