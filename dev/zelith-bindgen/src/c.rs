//! The parts of C that both sets of headers use.

use anyhow::{Context, Result, bail};

/// Level Zero's calling conventions and linkage, which the bindings have no use for.
pub const DECORATIONS: [&str; 4] =
    ["ZE_APICALL", "ZE_APIEXPORT", "ZE_DLLEXPORT", "ZE_CALLBACK_CONV"];

pub type Words<'a> = &'a [&'a str];

pub fn tokens(code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = code.trim_start();
    while let Some(first) = rest.chars().next() {
        let word =
            rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let (token, tail) = rest.split_at(word.max(first.len_utf8()));
        if !DECORATIONS.contains(&token) {
            tokens.push(token);
        }
        rest = tail.trim_start();
    }
    tokens
}

/// Splits at each `separator` that is outside all brackets.
pub fn split<'a>(words: Words<'a>, separator: &str) -> Vec<Words<'a>> {
    let mut depth = 0;
    let parts = words.split(|&word| {
        match word {
            "(" | "{" => depth += 1,
            ")" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0 && word == separator
    });
    parts.filter(|part| !part.is_empty()).collect()
}

pub fn number(tokens: &[&str]) -> Result<u64> {
    Ok(match *tokens {
        ["ZE_BIT", "(", bit, ")"] => 1 << number(&[bit])?,
        ["ZE_MAKE_VERSION", "(", major, ",", minor, ")"] => {
            number(&[major])? << 16 | number(&[minor])?
        }
        ["(", "~", "(", "0ULL", ")", ")"] => u64::MAX,
        [literal] => match literal.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16)?,
            None => literal.parse()?,
        },
        _ => bail!("cannot evaluate `{}`", tokens.join(" ")),
    })
}

/// The names and values in the body of an enum.
pub fn enumerators<'a>(body: Words<'a>) -> Result<Vec<(&'a str, i64)>> {
    let mut values: Vec<(&str, i64)> = Vec::new();
    for enumerator in split(body, ",") {
        let earlier = |name| values.iter().find(|known| known.0 == name).map(|known| known.1);
        let value = match enumerator[1..] {
            [] => values.last().map_or(0, |last| last.1 + 1),
            ["=", name] if let Some(value) = earlier(name) => value,
            ["=", "-", ref magnitude @ ..] => -i64::try_from(number(magnitude)?)?,
            ["=", ref expression @ ..] => i64::try_from(number(expression)?)?,
            _ => bail!("cannot evaluate `{}`", enumerator.join(" ")),
        };
        values.push((enumerator[0], value));
    }
    Ok(values)
}

/// Reads `[const] [enum] TYPE [const | *]... [NAME] [[] | [LENGTH]]`, and gives the name and the type
/// in Rust. `base` spells `TYPE`.
pub fn declarator<'a>(
    words: Words<'a>,
    base: impl FnOnce(&'a str) -> String,
) -> Result<(&'a str, String)> {
    let is_base = |word: &&str| !matches!(*word, "const" | "enum");
    let at = words.iter().position(is_base).context("a type is missing")?;
    let (mut ty, mut rest) = match words[at..] {
        ["unsigned", "int", ..] => ("c_uint".to_owned(), &words[at + 2..]),
        _ => (base(words[at]), &words[at + 1..]),
    };
    let (mut name, mut is_const) = ("", words[0] == "const");
    loop {
        match *rest {
            [] => return Ok((name, ty)),
            ["[", length, "]"] => return Ok((name, format!("[{ty}; {length}]"))),
            ["const", ref tail @ ..] => (is_const, rest) = (true, tail),
            ["*", ref tail @ ..] | ["[", "]", ref tail @ ..] => {
                ty = format!("*{} {ty}", if is_const { "const" } else { "mut" });
                (is_const, rest) = (false, tail);
            }
            [word, ref tail @ ..] if name.is_empty() => (name, rest) = (word, tail),
            _ => bail!("unknown declarator `{}`", words.join(" ")),
        }
    }
}

pub fn rust_type(c_type: &str) -> &str {
    match c_type {
        "void" => "c_void",
        "char" => "c_char",
        "int" => "c_int",
        "float" => "f32",
        "double" => "f64",
        "size_t" => "usize",
        "uint8_t" => "u8",
        "uint16_t" => "u16",
        "uint32_t" => "u32",
        "uint64_t" => "u64",
        "int8_t" => "i8",
        "int16_t" => "i16",
        "int32_t" => "i32",
        "int64_t" => "i64",
        named => named,
    }
}

#[test]
fn enumerators_have_the_values_that_c_gives_them() {
    let body =
        tokens("A, B = 0x10, C, D = B, E = -1, F, G = ZE_BIT(3), H = ZE_MAKE_VERSION( 1, 2 ),");
    let (names, values): (String, Vec<i64>) = enumerators(&body).unwrap().into_iter().unzip();
    assert_eq!((&*names, &*values), ("ABCDEFGH", &[0, 16, 17, 16, -1, 0, 8, 0x1_0002][..]));
}

#[test]
fn const_binds_as_it_does_in_c() {
    let read = |code| {
        let words = tokens(code);
        let (name, ty) = declarator(&words, |base| rust_type(base).into()).ok()?;
        Some(format!("{name}: {ty}"))
    };
    for (code, wanted) in [
        ("const void** values", "values: *mut *const c_void"),
        ("const char* const* names", "names: *const *const c_char"),
        ("const float sizes[]", "sizes: *const f32"),
        ("uint8_t id[SIZE]", "id: [u8; SIZE]"),
        ("unsigned int count", "count: c_uint"),
        ("enum Kind*", ": *mut Kind"),
    ] {
        assert_eq!(read(code).as_deref(), Some(wanted));
    }
    assert_eq!(read("int one two"), None);
}
