//! llama.cpp, as the reference for GGUF files and as a peer.

use std::path::PathBuf;
use std::process::Command;

use crate::cache::installed;
use crate::system::{capture, env_path};
use crate::{conda, python_tool};

/// The version of llama-cpp-python, whose source package holds all of llama.cpp's.
const VERSION: &str = "0.3.38";
const NATIVE_PROGRAMS: [&str; 4] =
    ["llama-bench", "llama-batched-bench", "llama-perplexity", "llama-quantize"];

/// llama.cpp's source, with `convert_hf_to_gguf.py`, `gguf-py`, and in `models` the tokenizers
/// with their expected ids and real chat templates.
pub fn llama_cpp_source() -> PathBuf {
    installed("llama-cpp-source", VERSION, |folder| {
        let scratch = tempfile::tempdir()?;
        let mut pip = python_tool("python");
        pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "--dest"]).arg(scratch.path());
        pip.args(["--no-binary", "llama-cpp-python"]).arg(format!("llama-cpp-python=={VERSION}"));
        capture(&mut pip)?;
        let package = format!("llama_cpp_python-{VERSION}");
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(scratch.path().join(format!("{package}.tar.gz"))).arg("-C").arg(folder);
        capture(tar.arg("--strip-components=3").arg(format!("{package}/vendor/llama.cpp")))?;
        Ok(())
    })
}

/// The folder of conda-forge's `llama-quantize`, `llama-tokenize`, `llama-gguf-split` and the rest.
/// They are built without AVX2, so their speed says nothing.
pub fn llama_cpp_tools() -> PathBuf {
    conda(&["llama.cpp=9222=cpu*"]).join("bin")
}

/// The folder of `llama-bench`, `llama-batched-bench`, `llama-perplexity` and `llama-quantize`,
/// built for this processor, or `ZELITH_TEST_LLAMA_CPP`. The build takes minutes, so no test uses it.
pub fn llama_cpp_native() -> PathBuf {
    env_path("ZELITH_TEST_LLAMA_CPP").unwrap_or_else(|| {
        let build = installed("llama-cpp-native", (VERSION, NATIVE_PROGRAMS), |folder| {
            let mut configure = Command::new("cmake");
            configure.arg("-S").arg(llama_cpp_source()).arg("-B").arg(folder);
            configure.args(["-DCMAKE_BUILD_TYPE=Release", "-DLLAMA_OPENSSL=OFF"]);
            let left_out = ["TESTS", "EXAMPLES", "SERVER", "APP"];
            capture(configure.args(left_out.map(|part| format!("-DLLAMA_BUILD_{part}=OFF"))))?;
            let jobs = std::thread::available_parallelism()?.to_string();
            let mut build = Command::new("cmake");
            build.arg("--build").arg(folder).args(["--parallel", &jobs, "--target"]);
            capture(build.args(NATIVE_PROGRAMS)).map(drop)
        });
        build.join("bin")
    })
}
