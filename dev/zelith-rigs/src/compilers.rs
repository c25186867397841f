//! Other people's compilers and validators, as judges of our kernels.

use crate::cache::try_installed;
use crate::system::{Outcome, capture, env_path, files_named, or_panic};
use crate::{InnerLoop, intel_stack, matrix_loops, pypi};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// What Intel's compiler made of a module. With several kernels, each figure is the largest among them.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The native binary.
    pub binary: Vec<u8>,
    /// The Xe assembly of every kernel.
    pub assembly: String,
    /// Registers for each thread: 128, or 256 with the large register file.
    pub grf_count: u32,
    /// The sub-group size.
    pub simd_size: u32,
    /// Bytes of registers spilled to memory.
    pub spill_size: u32,
    /// Bytes of private variables that did not fit in registers.
    pub private_size: u32,
    /// Bytes of local memory.
    pub slm_size: u32,
    /// Whether it uses the matrix engine.
    pub has_dpas: bool,
    /// Whether it makes Arc A run its execution units singly, and not in fused pairs.
    pub disables_eu_fusion: bool,
}

impl Compiled {
    /// The innermost loops that hold matrix instructions.
    pub fn matrix_loops(&self) -> Vec<InnerLoop> {
        matrix_loops(&self.assembly)
    }
}

/// Compiles SPIR-V for `target` (`tgllp`, `acm-g10`, `bmg`, ...) with the build `flags`. Results are kept on disk.
///
/// # Panics
/// With the compiler's log, if it refuses the module.
#[track_caller]
pub fn ocloc(spirv: &[u8], target: &str, flags: &str) -> Compiled {
    or_panic(try_ocloc(spirv, target, flags))
}

fn try_ocloc(spirv: &[u8], target: &str, flags: &str) -> Result<Compiled, String> {
    let stack = intel_stack();
    let compile = || -> Outcome<Compiled> {
        let folder =
            try_installed(&format!("ocloc/{target}"), (spirv, flags, stack.root()), |folder| {
                fs::write(folder.join("k.spv"), spirv)?;
                let run = |words: &str, more: &[&str]| {
                    capture(
                        stack
                            .command("ocloc")
                            .current_dir(folder)
                            .args(words.split(' '))
                            .arg(target)
                            .args(more),
                    )
                };
                let options = if flags.is_empty() { &[][..] } else { &["-options", flags] };
                run("compile -spirv_input -file k.spv -o k.bin -device", options)?;
                run("disasm -file k.bin -dump dump -device", &[]).map(drop)
            })?;
        let info = fs::read_to_string(folder.join("dump/.ze_info"))?;
        let values =
            |key: &'static str| info.lines().filter_map(move |line| line.trim().strip_prefix(key));
        let largest =
            |key| values(key).filter_map(|value| value.trim().parse().ok()).max().unwrap_or(0);
        let mut listings = files_named(&folder.join("dump"), ".text.")?;
        listings.retain(|path| path.extension().is_some_and(|extension| extension == "asm"));
        Ok(Compiled {
            binary: fs::read(folder.join("k.bin"))?,
            assembly: listings.iter().map(fs::read_to_string).collect::<Result<_, _>>()?,
            grf_count: largest("grf_count:"),
            simd_size: largest("simd_size:"),
            spill_size: largest("spill_size:"),
            private_size: largest("private_size:"),
            slm_size: largest("slm_size:"),
            has_dpas: values("has_dpas:").any(|value| value.trim() == "true"),
            disables_eu_fusion: values("require_disable_eufusion:").any(|it| it.trim() == "true"),
        })
    };
    compile().map_err(|error| error.to_string())
}

/// Compiles OpenCL C 3.0 to SPIR-V with Intel's front end, which offers the extensions of `target`.
#[track_caller]
pub fn opencl_c(source: &str, target: &str) -> Vec<u8> {
    let folder = try_installed(&format!("opencl-c/{target}"), source, |folder| {
        fs::write(folder.join("k.cl"), source)?;
        let words = "compile -file k.cl -spv_only -output k -output_no_suffix -options -cl-std=CL3.0 -device";
        capture(
            intel_stack().command("ocloc").current_dir(folder).args(words.split(' ')).arg(target),
        )
        .map(drop)
    });
    or_panic(fs::read(or_panic(folder).join("k.spv")))
}

/// Panics with the validator's message unless `spirv` is a legal module.
#[track_caller]
pub fn spirv_val(spirv: &[u8]) {
    or_panic(try_spirv_val(spirv));
}

/// As [`spirv_val`], but the message comes back.
pub fn try_spirv_val(spirv: &[u8]) -> Result<(), String> {
    on_file(intel_stack().command("spirv-val"), spirv).map(drop).map_err(|error| error.to_string())
}

/// Assembles SPIR-V text, as version 1.2 unless a line says `; Version: 1.N`. Results are kept on disk.
#[track_caller]
pub fn spirv_as(text: &str) -> Vec<u8> {
    let version =
        text.lines().find_map(|line| line.trim().strip_prefix("; Version: ")).unwrap_or("1.2");
    let folder = try_installed("spirv-as/module", text, |folder| {
        let mut assembler = intel_stack().command("spirv-as");
        assembler.args(["--target-env", &format!("spv{version}"), "-o"]).arg(folder.join("k.spv"));
        on_file(assembler, text.as_bytes()).map(drop)
    });
    or_panic(fs::read(or_panic(folder).join("k.spv")))
}

/// Disassembles SPIR-V.
#[track_caller]
pub fn spirv_dis(spirv: &[u8]) -> String {
    or_panic(on_file(intel_stack().command("spirv-dis"), spirv))
}

/// Assembles PTX for an H100 and returns NVIDIA's report of registers, stack and spills.
///
/// # Panics
/// With the assembler's message, if it refuses the text.
#[track_caller]
pub fn ptxas(ptx: &str) -> String {
    let folder = try_installed("ptxas/module", ptx, |folder| {
        let mut assembler = Command::new(ptxas_program());
        assembler.args(["-arch=sm_90", "-v", "-o"]).arg(folder.join("k.cubin"));
        Ok(fs::write(folder.join("report"), on_file(assembler, ptx.as_bytes())?)?)
    });
    or_panic(fs::read_to_string(or_panic(folder).join("report")))
}

pub(crate) fn ptxas_program() -> PathBuf {
    env_path("ZELITH_TEST_PTXAS").unwrap_or_else(|| {
        pypi(&["nvidia-cuda-nvcc-cu12==12.9.86"]).join("site/nvidia/cuda_nvcc/bin/ptxas")
    })
}

fn on_file(mut command: Command, input: &[u8]) -> Outcome<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, input)?;
    capture(command.arg(file.path()))
}
