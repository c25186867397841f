//! Reads the subset of C in which the Level Zero headers are written.

use anyhow::{Context, Result, bail};

use crate::c::{DECORATIONS, declarator, enumerators, number, rust_type, split, tokens};

/// The declarations of one `#pragma region`.
pub struct Region {
    pub name: String,
    pub items: Vec<Item>,
}

/// A field or a parameter. Its type is spelled in Rust.
pub struct Variable {
    pub name: String,
    pub ty: String,
}

/// A function or the type of a pointer to one.
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Variable>,
    pub result: String,
}

/// One declaration.
pub enum Item {
    Number(String, u64),
    Text(String, String),
    Handle(String),
    Alias(Variable),
    Enum(String, Vec<(String, u64)>),
    Struct(String, Vec<Variable>),
    Union(String, Vec<Variable>),
    FunctionPointer(Signature),
    Function(Signature),
}

/// Splits a header into its regions. Regions that declare nothing are left out.
pub fn header(text: &str) -> Result<Vec<Region>> {
    let (_licence, text) = text.split_once("*/").context("no opening comment")?;
    let mut regions = Vec::new();
    let mut name = "common";
    let mut items = Vec::new();
    let mut pending = Vec::new();
    for line in text.lines() {
        let code = line.split("//").next().unwrap_or_default().trim();
        if let Some(next) = code.strip_prefix("#pragma region ") {
            regions.push(Region {
                name: std::mem::replace(&mut name, next).into(),
                items: std::mem::take(&mut items),
            });
        } else if let Some(definition) = code.strip_prefix("#define ") {
            items.extend(constant(definition)?);
        } else if !code.starts_with('#') && code != "extern \"C\" {" {
            pending.extend(tokens(code));
            let closed = !pending.contains(&"{") || pending.contains(&"}");
            if pending.last() == Some(&";") && closed {
                pending.pop();
                items.extend(declaration(&pending).with_context(|| pending.join(" "))?);
                pending.clear();
            }
        }
    }
    let name = name.into();
    regions.push(Region { name, items });
    regions.retain(|region| !region.items.is_empty());
    Ok(regions)
}

/// Whether a constant is part of the ABI. The rest pad an enum or change with each release.
fn is_stable(name: &str) -> bool {
    !name.ends_with("_FORCE_UINT32") && !name.contains("_VERSION_CURRENT")
}

fn constant(definition: &str) -> Result<Option<Item>> {
    let Some((name, value)) = definition.split_once(' ') else {
        return Ok(None);
    };
    if name.contains('(') || DECORATIONS.contains(&name) || !is_stable(name) {
        return Ok(None);
    }
    let value = value.trim();
    Ok(Some(if value.starts_with('"') {
        Item::Text(name.into(), value.into())
    } else {
        Item::Number(name.into(), number(&tokens(value))?)
    }))
}

fn declaration(tokens: &[&str]) -> Result<Option<Item>> {
    Ok(Some(match *tokens {
        ["typedef", "struct", _, _forward_declaration] => return Ok(None),
        ["typedef", "struct", _, "*", name] => Item::Handle(name.into()),
        ["typedef", "struct", _, "{", ref body @ .., "}", name] => {
            Item::Struct(name.into(), variables(body, ";")?)
        }
        ["typedef", "union", _, "{", ref body @ .., "}", name] => {
            Item::Union(name.into(), variables(body, ";")?)
        }
        ["typedef", "enum", _, "{", ref body @ .., "}", name] => {
            Item::Enum(name.into(), stable_enumerators(body)?)
        }
        ["typedef", result, "(", "*", name, ")", "(", ref list @ .., ")"] => {
            Item::FunctionPointer(signature(result, name, list)?)
        }
        ["typedef", ref aliased @ ..] => Item::Alias(variable(aliased)?),
        [result, name, "(", ref list @ .., ")"] => Item::Function(signature(result, name, list)?),
        _ => bail!("unknown kind of declaration"),
    }))
}

fn stable_enumerators(body: &[&str]) -> Result<Vec<(String, u64)>> {
    let stable = enumerators(body)?.into_iter().filter(|(name, _)| is_stable(name));
    stable.map(|(name, value)| Ok((name.into(), value.try_into()?))).collect()
}

fn signature(result: &str, name: &str, parameters: &[&str]) -> Result<Signature> {
    Ok(Signature {
        name: name.into(),
        parameters: variables(parameters, ",")?,
        result: match result {
            "void" => "()".into(),
            _ => rust_type(result).into(),
        },
    })
}

fn variables(tokens: &[&str], separator: &str) -> Result<Vec<Variable>> {
    split(tokens, separator).into_iter().map(variable).collect()
}

fn variable(tokens: &[&str]) -> Result<Variable> {
    let (name, ty) = declarator(tokens, |base| rust_type(base).into())?;
    let name = match name {
        "type" | "gen" => format!("r#{name}"),
        _ => name.into(),
    };
    Ok(Variable { name, ty })
}
