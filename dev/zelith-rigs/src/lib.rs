//! The stand-ins for an Intel GPU that zelith's tests run on.
//!
//! Each rig installs itself into [`cache_dir`] on first use. One that cannot be installed panics and says
//! what it needs, so no test passes because something is missing.
//!
//! To test on a machine with no Rust or no network, build with `cargo test --no-run`. Copy the test
//! programs, the bridge and the loader's `lib` folder, and name the last two in
//! `ZELITH_TEST_BRIDGE` and `ZELITH_TEST_LOADER`. Tests that assemble SPIR-V also need
//! `ZELITH_RIGS_DIR` to hold the folders `spirv-as` and `opencl-c` from an earlier run.
//!
//! | To | Use |
//! |---|---|
//! | run test code on a bridge device, or on Intel's driver in simulation | [`Rig`] |
//! | run test code in any other process, or a program that must succeed | [`in_own_process`], [`succeeds`], [`capture`] |
//! | check, assemble or read SPIR-V | [`spirv_val`], [`spirv_as`], [`spirv_dis`], [`opencl_c`] |
//! | see what Intel's or NVIDIA's compiler makes of a kernel | [`ocloc`], [`ptxas`] |
//! | get expected values and real models | [`python`], [`minilm`], [`smollm2`], [`pp_ocr_detector`], [`model_files`] |
//! | make inputs, or damage a model | [`uniform`], [`byte_fallback_tokenizer`], [`overwrite_weight`] |
//! | work out a result | [`for_each_index`], [`dot`], [`softmax`], [`attended`] |
//! | check a result | [`relative_error`], [`GemmProblem`], [`combined`], [`side_by_side`], [`assert_refused`], [`ok`], [`NODE_TEST_ALLOWANCES`] |
//! | measure time and memory | [`median()`], [`median_seconds`], [`median_times`], [`processor_seconds`], [`resident_bytes`], [`CountingHeap`] |
//! | check bindings against C headers | [`c_type`], [`check_source`] |
//! | make GGUF files, and compare with llama.cpp | [`gguf_package`], [`llama_cpp_source`], [`llama_cpp_tools`], [`llama_cpp_native`] |
//! | call the server as its users do | [`openai_clients`] |
//! | call Intel's libraries | [`onednn`], [`onemkl`], [`sycl_runtime`], [`Rig::with_oneapi`] |
//! | start ranks that talk through oneCCL | [`oneccl()`], [`use_oneccl`], [`use_oneccl_as_rank`], [`Rig::for_oneccl`] |
//! | read the release's files, or the manual's code | [`released_file`], [`manual_blocks`] |
//! | get any other program or library | [`debian`], [`conda`], [`pypi`] |
//!
//! ```no_run
//! use zelith_rigs::Rig;
//!
//! for profile in ["tgllp", "acm-g10", "bmg"] {
//!     Rig::bridge(profile).run(|| {
//!         // Level Zero sees one GPU of that kind here.
//!     });
//! }
//! ```

mod abi;
mod assembly;
mod cache;
mod clients;
mod collectives;
mod compare;
mod compilers;
mod conda;
mod controls;
mod debian;
mod definitions;
mod encoders;
#[cfg(unix)]
mod fake_linux;
mod gemm;
mod heap;
mod llama_cpp;
mod manual;
mod median;
mod models;
mod node_tests;
mod old_intel;
mod oneapi;
mod oneccl;
mod python;
mod random;
mod random_gguf;
mod raw_calls;
#[cfg(unix)]
mod receiver;
mod reexecute;
mod refusal;
mod release;
mod rig;
mod system;
mod tokenizer;
mod usage;
mod weights;
mod wheel;
mod workspace;

pub use abi::{c_function_pointer, c_type, check_source, has_c_type};
pub use assembly::{InnerLoop, matrix_loops};
pub use cache::{cache_dir, installed};
pub use clients::openai_clients;
pub use collectives::{combined, side_by_side};
pub use compare::relative_error;
pub use compilers::{
    Compiled, ocloc, opencl_c, ptxas, spirv_as, spirv_dis, spirv_val, try_spirv_val,
};
pub use conda::{conda, host_loader, macos_toolchain, onnxruntime_headers, windows_sysroot};
pub use controls::{bridge_log, counter, set_faults};
pub use debian::{DebianTree, debian, intel_stack, level_zero_headers, old_loader};
pub use definitions::{attended, dot, for_each_index, softmax};
pub use encoders::{ms_marco_reranker, sentence_minilm, tiny_encoders};
#[cfg(unix)]
pub use fake_linux::{FakeCard, FakeLinux};
pub use gemm::GemmProblem;
pub use heap::CountingHeap;
pub use llama_cpp::{llama_cpp_native, llama_cpp_source, llama_cpp_tools};
pub use manual::{manual_blocks, manual_pages};
pub use median::{median, median_seconds, median_times};
pub use models::{
    granite, minilm, model_files, pp_ocr_detector, rapidocr, smollm2, speech_packages,
};
pub use node_tests::{NODE_TEST_ALLOWANCES, NUMPY_TYPES};
pub use oneapi::{onednn, onemkl, sycl_runtime};
pub use oneccl::{oneccl, use_oneccl, use_oneccl_as_rank};
pub use python::{
    GGUF_PACKAGE, gguf_package, opencl_cpu_runtime, pypi, python, python_tool, python_with_pytorch,
    sentence_transformers,
};
pub use random::uniform;
pub use random_gguf::ModelShape;
pub use raw_calls::ok;
#[cfg(unix)]
pub use receiver::{run_receiver, socket_from_sender};
pub use reexecute::in_own_process;
pub use refusal::{assert_refused, assert_says};
pub use release::{RELEASE, released_file, released_paths};
pub use rig::{Rig, bridge_library, test_engine};
pub use system::{capture, succeeds};
pub use tokenizer::byte_fallback_tokenizer;
pub use usage::{processor_seconds, resident_bytes};
pub use weights::overwrite_weight;
pub use wheel::{build_wheel, install_wheel};
pub use workspace::{cargo, workspace_root};

/// Installs the rigs that most tests share, side by side.
pub fn install_all() {
    std::thread::scope(|scope| {
        scope.spawn(intel_stack);
        scope.spawn(old_intel::debian_12);
        scope.spawn(old_intel::old_compiler);
        scope.spawn(old_loader);
        scope.spawn(host_loader);
        scope.spawn(opencl_cpu_runtime);
        scope.spawn(compilers::ptxas_program);
        scope.spawn(minilm);
        scope.spawn(sentence_minilm);
        scope.spawn(ms_marco_reranker);
        scope.spawn(smollm2);
        scope.spawn(openai_clients);
        scope.spawn(llama_cpp_source);
        scope.spawn(onednn);
        scope.spawn(onemkl);
        scope.spawn(sycl_runtime);
        scope.spawn(oneccl);
    });
}
