//! Checks the bindings against a C compiler and the real headers.

use std::process::Command;

use crate::sys;

/// Spells a Rust type, without its spaces, in C.
fn c_type(rust: &str) -> String {
    if let Some(function) = rust.strip_prefix("Option<unsafeextern\"system\"fn(") {
        let (inputs, output) = function.strip_suffix('>').unwrap().rsplit_once(')').unwrap();
        let mut depth = 0;
        let inputs = inputs.split(|letter| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            letter == ',' && depth == 0
        });
        let inputs: Vec<_> = inputs.map(c_type).collect();
        let output = c_type(output.trim_start_matches("->"));
        return format!("__typeof__({output}) (*)({})", inputs.join(", "));
    }
    if let Some(pointee) = rust.strip_prefix("*const") {
        return format!("__typeof__({}) const *", c_type(pointee));
    }
    if let Some(pointee) = rust.strip_prefix("*mut") {
        return format!("__typeof__({}) *", c_type(pointee));
    }
    match rust {
        "" | "c_void" => "void".into(),
        "c_char" => "char".into(),
        "c_int" => "int".into(),
        "f32" => "float".into(),
        "f64" => "double".into(),
        "usize" => "size_t".into(),
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &rust[1..]),
        "i8" | "i16" | "i32" | "i64" => format!("int{}_t", &rust[1..]),
        // The headers give these no `typedef`.
        "OrtSparseIndicesFormat" => format!("enum {rust}"),
        "OrtCustomHandleType" => format!("struct {rust}"),
        named => named.into(),
    }
}

fn same_type(c_expression: &str, rust: &str) -> String {
    let ty = c_type(&rust.replace(char::is_whitespace, ""));
    format!("__builtin_types_compatible_p(__typeof__({c_expression}), {ty})")
}

fn layout<T>(name: &str) -> String {
    let name = c_type(name);
    format!("sizeof({name}) == {} && _Alignof({name}) == {}", size_of::<T>(), align_of::<T>())
}

fn field(record: &str, field: &str, offset: usize, ty: &str) -> [String; 2] {
    let place = format!("offsetof({record}, {field}) == {offset}");
    [place, same_type(&format!("(({record} *)0)->{field}"), ty)]
}

/// Reads the generated file a second time, as C expressions about what Rust made of it.
macro_rules! bindings {
    (
        version $_version:literal;
        opaque { $($_opaque:ident;)* }
        enums { $($enum:ident { $($variant:ident = $_value:literal,)* })* }
        callbacks { $($callback:ident: $signature:ty;)* }
        structs { $($struct:ident { $($field:ident: $type:ty,)* })* }
    ) => {
        fn facts() -> Vec<String> {
            let mut facts = vec![format!("ORT_API_VERSION == {}", sys::ORT_API_VERSION)];
            $(
                facts.push(layout::<sys::$enum>(stringify!($enum)));
                $(facts.push(format!("{} == {}", stringify!($variant), sys::$variant));)*
            )*
            $(facts.push(same_type(stringify!($callback), stringify!($signature)));)*
            $(
                facts.push(layout::<sys::$struct>(stringify!($struct)));
                $(
                    let offset = std::mem::offset_of!(sys::$struct, $field);
                    facts.extend(field(stringify!($struct), stringify!($field), offset, stringify!($type)));
                )*
            )*
            facts
        }
    };
}

include!("generated.rs");

/// Returns the compiler's complaints, if it has any.
fn compile(facts: &[String]) -> Result<(), String> {
    let mut source = "#include <stddef.h>\n#include <onnxruntime_c_api.h>\n".to_owned();
    source.extend(facts.iter().map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("abi.c");
    std::fs::write(&path, source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-I"]).arg(zelith_rigs::onnxruntime_headers()).arg(path);
    let output = compiler.output().expect("this test needs the C compiler that Rust links with");
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
fn c_agrees_on_every_size_alignment_offset_type_and_constant() {
    let facts = facts();
    compile(&facts).unwrap_or_else(|complaints| panic!("{complaints}"));
    println!("{} facts", facts.len());
}

#[test]
fn c_disagrees_with_each_kind_of_falsehood() {
    let lacks_const = "Option<unsafe extern \"system\" fn(*mut OrtEp) -> *const c_char>";
    let mut facts = vec!["ORT_FAIL == 2".to_owned(), layout::<u64>("OrtApiBase")];
    facts.extend(field("OrtEp", "GetName", 4, lacks_const));
    let complaints = compile(&facts).unwrap_err();
    assert_eq!(complaints.matches("error: static").count(), facts.len(), "{complaints}");
}
