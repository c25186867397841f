//! Writes onnxruntime's tables of functions, and the types that they name, for `zelith-ort`.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::c::{Words, declarator, enumerators, rust_type, split, tokens};
use crate::layout::{BANNER, block, section};

/// The structures that a plugin reads or fills. It only passes pointers to all others.
const STRUCTS: [&str; 7] = [
    "OrtApiBase",
    "OrtApi",
    "OrtEpApi",
    "OrtEpFactory",
    "OrtEp",
    "OrtNodeFusionOptions",
    "OrtNodeComputeInfo",
];

/// The text of `generated.rs`.
pub fn bindings(headers: &Path) -> Result<String> {
    let path = headers.join("onnxruntime_c_api.h");
    let header = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let version = header.lines().find_map(|line| line.strip_prefix("#define ORT_API_VERSION "));
    let version = version.context("the header defines no ORT_API_VERSION")?;
    let source = preprocess(&header, headers)?;
    let mut words = tokens(&source);
    words.retain(|word| *word != "struct");
    let mut writer = Writer::new(&words);

    let mut structs = Vec::new();
    for name in STRUCTS {
        let mut fields = Vec::new();
        for field in split(writer.bodies.get(name).context(name)?, ";") {
            fields.push(writer.field(field).with_context(|| field.join(" "))?);
        }
        structs.push(block(name, fields));
    }
    let (mut opaque, mut enums, mut callbacks) = (Vec::new(), Vec::new(), Vec::new());
    let mut written = BTreeSet::from(STRUCTS);
    while let Some(&name) = writer.named.difference(&written).next() {
        written.insert(name);
        if let Some(body) = writer.enums.get(name) {
            let values = enumerators(body)?.into_iter();
            enums.push(block(name, values.map(|(member, value)| format!("{member} = {value}"))));
        } else if let Some(&declaration) = writer.callbacks.get(name) {
            callbacks.push(format!("{};", writer.field(declaration)?));
        } else {
            opaque.push(format!("{name};"));
        }
    }
    let sections =
        [("opaque", opaque), ("enums", enums), ("callbacks", callbacks), ("structs", structs)];
    let sections = sections.map(|(name, entries)| section(name, &entries)).concat();
    Ok(format!("{BANNER}bindings! {{\n    version {version};\n{sections}}}\n"))
}

/// Expands the macros in which the headers declare everything.
fn preprocess(header: &str, headers: &Path) -> Result<String> {
    // A path's characters are wider on Windows, so their type has to keep its name.
    let header = header.replace("#define ORTCHAR_T char", "");
    let mut compiler = Command::new("cc")
        .args(["-E", "-P", "-w", "-D__attribute__(x)=", "-I"])
        .arg(headers)
        .arg("-")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the C compiler")?;
    compiler.stdin.take().context("no pipe")?.write_all(header.as_bytes())?;
    let output = compiler.wait_with_output()?;
    ensure!(output.status.success(), "the C preprocessor failed");
    Ok(String::from_utf8(output.stdout)?)
}

/// Spells declarations in Rust, and notes the types that they name.
#[derive(Default)]
struct Writer<'a> {
    bodies: HashMap<&'a str, Words<'a>>,
    enums: HashMap<&'a str, Words<'a>>,
    callbacks: HashMap<&'a str, Words<'a>>,
    /// The types that stand for a pointer to a constant structure, and its name.
    handles: HashMap<&'a str, &'a str>,
    named: BTreeSet<&'a str>,
}

impl<'a> Writer<'a> {
    fn new(words: Words<'a>) -> Self {
        let mut writer = Self::default();
        for declaration in split(words, ";") {
            let declaration = declaration.strip_prefix(&["typedef"]).unwrap_or(declaration);
            match *declaration {
                ["enum", name, "{", ref body @ .., "}"]
                | ["enum", _, "{", ref body @ .., "}", name]
                | ["enum", "{", ref body @ .., "}", name] => writer.enums.insert(name, body),
                [name, "{", ref body @ .., "}"] => writer.bodies.insert(name, body),
                [_, "(", "*", name, ")", ..] | [_, "*", "(", "*", name, ")", ..] => {
                    writer.callbacks.insert(name, declaration)
                }
                ["const", pointee, "{", .., "}", "*", name] => {
                    writer.handles.insert(name, pointee);
                    continue;
                }
                _ => None,
            };
        }
        writer
    }

    fn field(&mut self, words: Words<'a>) -> Result<String> {
        let (name, ty) = self.declaration(words)?;
        Ok(format!("{name}: {ty}"))
    }

    /// The name and the type of a variable, or of a pointer to a function.
    fn declaration(&mut self, words: Words<'a>) -> Result<(&'a str, String)> {
        let Some(open) = words.iter().position(|word| *word == "(") else {
            return self.variable(words);
        };
        let ["(", "*", name, ")", "(", ref list @ .., ")"] = words[open..] else {
            bail!("unknown declarator");
        };
        let mut inputs = Vec::new();
        for parameter in split(list, ",").into_iter().filter(|words| *words != ["void"]) {
            inputs.push(self.declaration(parameter)?.1);
        }
        let output = match words[..open] {
            ["void"] => String::new(),
            _ => format!(" -> {}", self.variable(&words[..open])?.1),
        };
        Ok((name, format!("Option<unsafe extern \"system\" fn({}){output}>", inputs.join(", "))))
    }

    fn variable(&mut self, words: Words<'a>) -> Result<(&'a str, String)> {
        let (name, ty) = declarator(words, |base| self.base(base))?;
        let is_sized = self.enums.contains_key(&*ty) || self.callbacks.contains_key(&*ty);
        ensure!(is_sized || !self.named.contains(&*ty), "{ty} is passed by value");
        Ok((name, ty))
    }

    fn base(&mut self, c_type: &'a str) -> String {
        if let Some(pointee) = self.handles.get(c_type) {
            return format!("*const {}", self.base(pointee));
        }
        match c_type {
            "_Bool" | "bool" => "bool".into(),
            "ORTCHAR_T" => c_type.into(),
            "OrtStatusPtr" => format!("*mut {}", self.base("OrtStatus")),
            _ => {
                if rust_type(c_type) == c_type {
                    self.named.insert(c_type);
                }
                rust_type(c_type).into()
            }
        }
    }
}
