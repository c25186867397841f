//! Our declarations against the headers of oneCCL and Intel MPI.

#[allow(dead_code, reason = "only the declarations matter here")]
#[path = "../../src/abi.rs"]
mod declared;

use std::{fmt::Write, fs, process::Command};

use declared::*;

/// A type of the declarations, as C++ spells it.
fn in_cpp(rust: &str) -> String {
    let words: Vec<_> = rust.split([' ', '*', '\n']).filter(|word| !word.is_empty()).collect();
    let (pointee, pointers) = words.split_last().unwrap();
    let pointee = if *pointee == "usize" { "size_t" } else { pointee.trim_start_matches("c_") };
    let pointers = pointers.iter().rev().map(|&kind| if kind == "mut" { " *" } else { " const *" });
    pointers.fold(pointee.to_owned(), |inner, pointer| inner + pointer)
}

/// Whether a program of assertions compiles, with what the compiler said. oneCCL's C header
/// includes C++ ones.
fn compile(assertions: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("abi.cpp");
    let includes = "#include <type_traits>\n#include <mpi.h>\n#include <oneapi/ccl.h>\n";
    fs::write(&source, format!("{includes}{assertions}")).unwrap();
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-DMPICH_SKIP_MPICXX", "-I"]);
    let output = compiler.arg(zelith_rigs::oneccl().join("include")).arg(source).output();
    let output = output.expect("this test needs a C++ compiler");
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn the_declarations_match_the_headers() {
    let mut program = String::new();
    let mut assert = |condition: String| writeln!(program, "static_assert({condition});").unwrap();
    for (name, value) in CONSTANTS {
        assert(format!("{name} == {value}"));
    }
    for (name, result, parameters) in Ccl::SIGNATURES.iter().chain(Mpi::SIGNATURES) {
        let parameters: Vec<_> = parameters.iter().map(|parameter| in_cpp(parameter)).collect();
        let ours = format!("{} ({})", in_cpp(result), parameters.join(", "));
        assert(format!("std::is_same_v<decltype({name}), {ours}>"));
    }
    macro_rules! layouts {
        ($($type:ident)*) => {$(
            let (name, size, align) = (stringify!($type), size_of::<$type>(), align_of::<$type>());
            assert(format!("sizeof({name}) == {size} && alignof({name}) == {align}"));
            assert(format!("std::is_trivially_copyable_v<{name}>"));
        )*};
    }
    layouts!(onecclResult_t onecclDataType_t onecclRedOp_t onecclComm_t onecclUniqueId);
    layouts!(MPI_Comm MPI_Datatype);

    let (matches, complaints) = compile(&program);
    assert!(matches, "{complaints}");
    assert!(!compile(&program.replacen("size_t", "int", 1)).0, "a wrong type goes unnoticed");
}
