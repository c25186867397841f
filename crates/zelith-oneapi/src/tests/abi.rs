//! The C compiler checks every declaration against the real headers.

use std::fmt::Write;
use std::path::Path;

use zelith_rigs::{c_function_pointer, c_type, check_source, level_zero_headers, onednn};

use crate::{dnnl, shim};

/// The headers, and the names of our own types in C. An enumeration is compatible with `unsigned`.
const PRELUDE: &str = "#include <stddef.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_sycl.h>
#include <oneapi/dnnl/dnnl_ze.h>
#include <shim.h>
typedef unsigned Status; typedef void (*Work)(void *);
#define SAME(value, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(value), __VA_ARGS__), #value);
#define EQUAL(a, b) _Static_assert((a) == (b), #a);
";

fn c_name(name: &str) -> String {
    let is_tag =
        (name.starts_with("dnnl_") || name.starts_with("zelith_")) && !name.ends_with("_t");
    if is_tag { format!("struct {name}") } else { name.to_owned() }
}

fn assertions() -> Result<String, std::fmt::Error> {
    let mut c = PRELUDE.to_owned();
    for (name, output, inputs) in [dnnl::sys::TABLES, shim::sys::TABLES].concat().concat() {
        writeln!(c, "SAME(&{name}, {})", c_function_pointer(inputs, output, c_name))?;
    }
    for (name, value) in dnnl::sys::CONSTANTS.iter().chain(shim::sys::CONSTANTS) {
        writeln!(c, "EQUAL({name}, {value})")?;
    }
    for (name, size, fields) in dnnl::sys::STRUCTURES.iter().chain(shim::sys::STRUCTURES) {
        let name = c_name(name);
        writeln!(c, "EQUAL(sizeof({name}), {size})")?;
        for (field, rust, offset) in *fields {
            writeln!(c, "EQUAL(offsetof({name}, {field}), {offset})")?;
            writeln!(c, "SAME((({name} *)0)->{field}, {})", c_type(rust, c_name))?;
        }
    }
    Ok(c)
}

/// What the compiler has against `source`.
fn complaints(source: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(level_zero_headers(), folder.path().join("level_zero")).unwrap();
    let shim = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/shim");
    check_source("cc", source, &[folder.path(), &onednn().join("include"), &shim]).err()
}

#[test]
fn declarations_match_the_headers() {
    let source = assertions().unwrap();
    if let Some(complaints) = complaints(&source) {
        panic!("{complaints}");
    }
    for (right, wrong) in
        [("(DNNL_ARG_BIAS, 41)", "(DNNL_ARG_BIAS, 40)"), ("float, float)", "float, int64_t)")]
    {
        assert!(complaints(&source.replace(right, wrong)).is_some(), "{wrong} went unnoticed");
    }
}
