//! Checks the bindings against a C compiler and the real headers.

use zelith_rigs::{c_type, check_source, has_c_type, onnxruntime_headers};

use crate::sys;

fn c_name(name: &str) -> String {
    match name {
        // The headers give these no `typedef`.
        "OrtSparseIndicesFormat" => format!("enum {name}"),
        "OrtCustomHandleType" => format!("struct {name}"),
        _ => name.into(),
    }
}

fn same_type(c_expression: &str, rust: &str) -> String {
    has_c_type(c_expression, &c_type(rust, c_name))
}

fn layout<T>(name: &str) -> String {
    let name = c_name(name);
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
    check_source("cc", &source, &[&onnxruntime_headers()])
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
