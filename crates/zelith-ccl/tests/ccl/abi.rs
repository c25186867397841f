//! Our declarations against the headers of oneCCL and Intel MPI.

#[allow(dead_code, reason = "only the declarations matter here")]
#[path = "../../src/abi.rs"]
mod declared;

use std::fmt::Write;

use declared::*;
use zelith_rigs::{c_function_pointer, check_source, oneccl};

/// oneCCL's C header includes C++ ones.
fn compile(assertions: &str) -> Result<(), String> {
    let includes = "#define MPICH_SKIP_MPICXX
        #include <type_traits>
        #include <mpi.h>
        #include <oneapi/ccl.h>";
    check_source("c++", &format!("{includes}\n{assertions}"), &[&oneccl().join("include")])
}

#[test]
fn the_declarations_match_the_headers() {
    let mut program = String::new();
    let mut assert =
        |condition: String| writeln!(program, "static_assert({condition}, \"\");").unwrap();
    for (name, value) in CONSTANTS {
        assert(format!("{name} == {value}"));
    }
    for (name, result, parameters) in Ccl::SIGNATURES.iter().chain(Mpi::SIGNATURES) {
        let ours = c_function_pointer(parameters, result, str::to_owned);
        assert(format!("std::is_same<decltype(&{name}), {ours}>::value"));
    }
    macro_rules! layouts {
        ($($type:ident)*) => {$(
            let (name, size, align) = (stringify!($type), size_of::<$type>(), align_of::<$type>());
            assert(format!("sizeof({name}) == {size} && alignof({name}) == {align}"));
            assert(format!("std::is_trivially_copyable<{name}>::value"));
        )*};
    }
    layouts!(onecclResult_t onecclDataType_t onecclRedOp_t onecclComm_t onecclUniqueId);
    layouts!(MPI_Comm MPI_Datatype);

    compile(&program).unwrap_or_else(|complaints| panic!("{complaints}"));
    assert!(compile(&program.replacen("size_t", "int", 1)).is_err(), "a wrong type goes unnoticed");
}
