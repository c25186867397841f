//! The C compiler checks every declaration against the real headers.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use zelith_rigs::{level_zero_headers, onednn};

use crate::{dnnl, shim};

/// The headers, and the names of Rust's types in C. An enumeration is compatible with `unsigned`.
const PRELUDE: &str = "#include <stddef.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_sycl.h>
#include <oneapi/dnnl/dnnl_ze.h>
#include <shim.h>
typedef void c_void; typedef char c_char; typedef int c_int; typedef unsigned c_uint, Status;
typedef int64_t i64; typedef size_t usize; typedef float f32; typedef void (*Work)(void *);
#define SAME(value, ...) _Static_assert(__builtin_types_compatible_p(typeof(value), __VA_ARGS__), #value);
#define EQUAL(a, b) _Static_assert((a) == (b), #a);
";

fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    let is_tag = |name: &str| {
        (name.starts_with("dnnl_") || name.starts_with("zelith_")) && !name.ends_with("_t")
    };
    match (rust.strip_prefix("*mut"), rust.strip_prefix("*const")) {
        (Some(target), _) => format!("{} *", c_type(target)),
        (_, Some(target)) => format!("{} const *", c_type(target)),
        _ if rust.is_empty() => "void".to_owned(),
        _ if is_tag(rust) => format!("struct {rust}"),
        _ => rust.to_owned(),
    }
}

fn assertions() -> Result<String, std::fmt::Error> {
    let mut c = PRELUDE.to_owned();
    for (name, inputs, output) in dnnl::sys::FUNCTIONS.iter().chain(shim::sys::FUNCTIONS) {
        let inputs: Vec<_> = inputs.iter().map(|input| c_type(input)).collect();
        let inputs = if inputs.is_empty() { "void".to_owned() } else { inputs.join(", ") };
        writeln!(c, "SAME({name}, {} ({inputs}))", c_type(output))?;
    }
    for (name, value) in dnnl::sys::CONSTANTS.iter().chain(shim::sys::CONSTANTS) {
        writeln!(c, "EQUAL({name}, {value})")?;
    }
    for (name, size, fields) in dnnl::sys::STRUCTURES.iter().chain(shim::sys::STRUCTURES) {
        let name = c_type(name);
        writeln!(c, "EQUAL(sizeof({name}), {size})")?;
        for (field, rust, offset) in *fields {
            writeln!(c, "EQUAL(offsetof({name}, {field}), {offset})")?;
            writeln!(c, "SAME((({name} *)0)->{field}, {})", c_type(rust))?;
        }
    }
    Ok(c)
}

/// What the compiler has against `source`.
fn complaints(source: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("abi.c"), source).unwrap();
    std::os::unix::fs::symlink(level_zero_headers(), folder.path().join("level_zero")).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-std=gnu11", "-fsyntax-only", "abi.c", "-I."]);
    cc.arg("-I").arg(onednn().join("include"));
    cc.arg("-I").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/shim"));
    let output = cc.output().expect("a C compiler");
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn declarations_match_the_headers() {
    let source = assertions().unwrap();
    if let Some(complaints) = complaints(&source) {
        panic!("{complaints}");
    }
    for (right, wrong) in
        [("(DNNL_ARG_BIAS, 41)", "(DNNL_ARG_BIAS, 40)"), ("f32, f32)", "f32, i64)")]
    {
        assert!(complaints(&source.replace(right, wrong)).is_some(), "{wrong} went unnoticed");
    }
}
