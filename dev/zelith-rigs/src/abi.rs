//! Has a C compiler check Rust's declarations against the real headers.

use std::path::Path;
use std::process::Command;

/// Spells in C a Rust type, as `stringify!` writes it. `named` spells the names that are not Rust's.
pub fn c_type(rust: &str, named: fn(&str) -> String) -> String {
    let rust = &*rust.replace(char::is_whitespace, "");
    let spell = |inner: &str| c_type(inner, named);
    if let Some(function) = rust.strip_prefix("Option<unsafeextern\"system\"fn(") {
        let signature = function.strip_suffix('>').and_then(|it| it.rsplit_once(')'));
        let (inputs, output) = signature.expect("a function pointer");
        let mut depth = 0;
        let inputs = inputs.split(|letter| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            letter == ',' && depth == 0
        });
        return c_function_pointer(
            &inputs.collect::<Vec<_>>(),
            output.trim_start_matches("->"),
            named,
        );
    }
    if let Some(pointee) = rust.strip_prefix("*const") {
        return format!("__typeof__({}) const *", spell(pointee));
    }
    if let Some(pointee) = rust.strip_prefix("*mut") {
        return format!("__typeof__({}) *", spell(pointee));
    }
    if let Some((element, len)) = rust.trim_matches(['[', ']']).split_once(';') {
        return format!("__typeof__({})[{len}]", spell(element));
    }
    match rust {
        "" | "()" | "c_void" => "void".into(),
        "c_char" => "char".into(),
        "c_int" => "int".into(),
        "c_uint" => "unsigned".into(),
        "f32" => "float".into(),
        "f64" => "double".into(),
        "usize" => "size_t".into(),
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &rust[1..]),
        "i8" | "i16" | "i32" | "i64" => format!("int{}_t", &rust[1..]),
        name => named(name),
    }
}

/// As [`c_type`], for a pointer to a function with these Rust types.
pub fn c_function_pointer(inputs: &[&str], output: &str, named: fn(&str) -> String) -> String {
    let inputs: Vec<_> = inputs.iter().map(|input| c_type(input, named)).collect();
    let inputs = if inputs.is_empty() { "void".to_owned() } else { inputs.join(", ") };
    format!("__typeof__({}) (*)({inputs})", c_type(output, named))
}

/// The C condition that an expression has this C type.
pub fn has_c_type(expression: &str, ty: &str) -> String {
    format!("__builtin_types_compatible_p(__typeof__({expression}), {ty})")
}

/// Compiles `source` with `cc` or `c++`, and gives the compiler's complaints if it has any.
///
/// # Panics
/// If that compiler is not installed.
pub fn check_source(compiler: &str, source: &str, includes: &[&Path]) -> Result<(), String> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    // `c++` takes any such file for C++.
    let path = folder.path().join("abi.c");
    std::fs::write(&path, source).expect("a temporary file");
    let mut command = Command::new(compiler);
    for folder in includes {
        command.arg("-I").arg(folder);
    }
    let output = command.arg("-fsyntax-only").arg(path).output();
    let output = output.unwrap_or_else(|error| panic!("this test needs `{compiler}`: {error}"));
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}
