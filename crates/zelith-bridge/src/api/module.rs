//! Modules, their build logs and their native binaries.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, OnceLock};

use zelith_sys::*;

use super::context::Context;
use crate::abi::{Slots, Status, ensure, handles};
use crate::counters;
use crate::device::{Card, Device};
use crate::engine::{self, Program, xe};
use crate::settings::SETTINGS;
use crate::spirv::{self, Consumer, Lowered, Sabotage, Signature};
use crate::{faults, sealed};

pub struct Module {
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    pub kernels: Vec<Signature>,
    pub program: Box<dyn Program>,
    /// `None` for a binary that Intel's own tools made.
    source: Option<Source>,
    has_large_register_file: bool,
    /// Of the SPIR-V that the engine was given.
    lowered_checksum: [u8; 8],
    names: Vec<CString>,
    wrapping_program: OnceLock<engine::Result<Box<dyn Program>>>,
    binary: OnceLock<engine::Result<Vec<u8>>>,
}

/// What a module is built from.
struct Source {
    /// With its specialization constants fixed.
    words: Vec<u32>,
    flags: String,
}

struct BuildLog(CString);

handle!(ze_module_handle_t => Module);
handle!(ze_module_build_log_handle_t => BuildLog);

/// A result code, and the build log.
type BuildError = (ze_result_t, String);

fn build_failure(log: impl ToString) -> BuildError {
    (ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log.to_string())
}

fn bad_binary(log: impl ToString) -> BuildError {
    counters::count("bad_binaries", 1, "");
    (ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, log.to_string())
}

/// What a native binary is good for.
fn identity(card: &Card) -> String {
    format!("{}@{} {}", card.profile.key, card.engine_name, SETTINGS.driver_version)
}

impl Source {
    fn lower(&self, card: &Card, wrap_offsets: bool) -> Result<Lowered, String> {
        let sabotage = Sabotage { wrap_offsets, ..faults::current().sabotage.clone() };
        let consumer = match card.machine_code() {
            Some(_) => Consumer::IntelCompiler,
            None if card.engine_name == engine::INTERPRETER => Consumer::Interpreter,
            None => Consumer::PlainEngine,
        };
        spirv::lower(&self.words, &card.profile.abilities, &sabotage, consumer)
            .map_err(|why| format!("error: {why} ({})", card.profile.name))
    }

    fn has_flag(&self, flags: &[&str]) -> bool {
        self.flags.split_whitespace().any(|given| flags.contains(&given))
    }

    /// Builds the `lowered` form of this, or loads the `binary` that an earlier build of it gave.
    fn program(
        &self,
        card: &Card,
        lowered: &[u32],
        binary: Option<&[u8]>,
    ) -> engine::Result<Box<dyn Program>> {
        Ok(match (card.machine_code(), binary) {
            (Some(gpu), Some(binary)) => Box::new(xe::Program::load(binary, gpu, false)?),
            (Some(gpu), None) => Box::new(xe::Program::compile(lowered, gpu, &self.flags)?),
            (None, Some(binary)) => card.engine.load(lowered, binary)?,
            (None, None) => card.engine.build(lowered)?,
        })
    }
}

impl Module {
    pub fn has_large_register_file(&self) -> bool {
        self.has_large_register_file
    }

    /// The program to run on a buffer of over 4 GiB. Without the build flag its offsets wrap.
    pub fn program_for_large_buffers(&self) -> Status<&dyn Program> {
        let card = &self.device.card;
        // Machine code wraps by itself, wherever the hardware would.
        let imitates_wrapping = !card.profile.is_native() && card.machine_code().is_none();
        let Some(source) = self.source.as_ref().filter(|source| {
            imitates_wrapping && !source.has_flag(&["-ze-opt-greater-than-4GB-buffer-required"])
        }) else {
            return Ok(&*self.program);
        };
        let build =
            || card.engine.build(&source.lower(card, true).map_err(engine::Error::Build)?.words);
        Ok(&**self.wrapping_program.get_or_init(build).as_ref().map_err(Clone::clone)?)
    }

    fn build(
        context: Arc<Context>,
        device: Arc<Device>,
        desc: &ze_module_desc_t,
    ) -> Result<Self, BuildError> {
        let card = &device.card;
        // SAFETY: the client's descriptor points to that many bytes, and they are not null.
        let input = unsafe { std::slice::from_raw_parts(desc.pInputModule, desc.inputSize) };
        let (source, built_before) = match desc.format {
            ZE_MODULE_FORMAT_NATIVE
                if let Some(gpu) = card.machine_code()
                    && zelith_xe::Binary::is_native(input) =>
            {
                let program = xe::Program::load(input, gpu, true).map_err(bad_binary)?;
                let (kernels, is_large) = (program.signatures(), program.has_large_register_file());
                let module = Self::new(context, device, kernels, Box::new(program));
                return Ok(Self { has_large_register_file: is_large, ..module });
            }
            ZE_MODULE_FORMAT_NATIVE => {
                read_native(card, input).map(|(source, built)| (source, Some(built)))?
            }
            _ => (read_spirv(desc, input)?, None),
        };
        let Lowered { words, kernels } = source.lower(card, false).map_err(build_failure)?;
        let lowered_checksum = sealed::checksum(bytemuck::cast_slice(&words)).to_le_bytes();
        if built_before.is_none() {
            let names: Vec<&str> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
            counters::count("compiles", 1, &names.join(" "));
        }
        // The checksums differ when a fault was injected in only one of the two builds.
        let binary = built_before.filter(|[checksum, _]| *checksum == lowered_checksum);
        let program = source.program(card, &words, binary.map(|[_, binary]| binary));
        Ok(Self {
            has_large_register_file: source
                .has_flag(&["-ze-opt-large-register-file", "-cl-intel-256-GRF-per-thread"]),
            source: Some(source),
            lowered_checksum,
            ..Self::new(context, device, kernels, program.map_err(build_failure)?)
        })
    }

    fn new(
        context: Arc<Context>,
        device: Arc<Device>,
        kernels: Vec<Signature>,
        program: Box<dyn Program>,
    ) -> Self {
        Self {
            names: kernels
                .iter()
                .map(|kernel| CString::new(kernel.name.clone()).unwrap_or_default())
                .collect(),
            context,
            device,
            kernels,
            program,
            source: None,
            has_large_register_file: false,
            lowered_checksum: [0; 8],
            wrapping_program: OnceLock::new(),
            binary: OnceLock::new(),
        }
    }
}

fn read_spirv(desc: &ze_module_desc_t, input: &[u8]) -> Result<Source, BuildError> {
    if !input.len().is_multiple_of(4) {
        return Err(build_failure("error: SPIR-V is a whole number of 32-bit words"));
    }
    let constant = |id: u32, size: usize| {
        // SAFETY: the client's arrays have `numConstants` elements, and each value has the size of
        // its constant in the module.
        unsafe {
            let constants = desc.pConstants.as_ref()?;
            let index = (0..constants.numConstants as usize)
                .find(|&index| *constants.pConstantIds.add(index) == id)?;
            let mut bytes = [0; 8];
            bytes[..size].copy_from_slice(std::slice::from_raw_parts(
                (*constants.pConstantValues.add(index)).cast(),
                size,
            ));
            Some(u64::from_le_bytes(bytes))
        }
    };
    let words = spirv::specialize(&bytemuck::pod_collect_to_vec(input), constant)
        .map_err(|why| build_failure(format!("error: {why}")))?;
    // SAFETY: the flags are null or a C string.
    let flags = (!desc.pBuildFlags.is_null()).then(|| unsafe { CStr::from_ptr(desc.pBuildFlags) });
    Ok(Source { words, flags: flags.unwrap_or_default().to_string_lossy().into_owned() })
}

/// Gives the source, and the lowered checksum and engine binary of the earlier build.
fn read_native<'a>(card: &Card, input: &'a [u8]) -> Result<(Source, [&'a [u8]; 2]), BuildError> {
    match sealed::open(input) {
        Some([made_for, flags, words, checksum, binary])
            if made_for == identity(card).as_bytes() =>
        {
            let source = Source {
                words: bytemuck::pod_collect_to_vec(words),
                flags: String::from_utf8_lossy(flags).into_owned(),
            };
            Ok((source, [checksum, binary]))
        }
        _ => Err(bad_binary("error: the binary is damaged, or is for another device or driver")),
    }
}

fn create(
    context: Arc<Context>,
    device: Arc<Device>,
    desc: &ze_module_desc_t,
    module: &mut ze_module_handle_t,
    log: Option<&mut ze_module_build_log_handle_t>,
) -> Status {
    context.admit(&device)?;
    device.card.check()?;
    ensure(!device.profile().is_npu(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    ensure(!desc.pInputModule.is_null(), ZE_RESULT_ERROR_INVALID_NULL_POINTER)?;
    let built = Module::build(context, device, desc);
    if let Some(log) = log {
        let text = built.as_ref().err().map_or("", |(_, text)| text).replace('\0', "");
        log.0 = handles::create(BuildLog(CString::new(text).unwrap_or_default()));
    }
    module.0 = handles::create(built.map_err(|(code, _)| code)?);
    Ok(())
}

fn native_binary(module: Arc<Module>, size: &mut usize, bytes: Slots<u8>) -> Status {
    let binary = module.binary.get_or_init(|| {
        let Some(Source { words, flags }) = &module.source else { return module.program.binary() };
        let made_for = identity(&module.device.card);
        let parts = [
            made_for.as_bytes(),
            flags.as_bytes(),
            bytemuck::cast_slice(words),
            &module.lowered_checksum,
            &module.program.binary()?,
        ];
        Ok(sealed::seal(&parts))
    });
    bytes.fill_bytes(size, binary.as_ref().map_err(Clone::clone)?)
}

fn kernel_names(module: Arc<Module>, count: &mut u32, names: Slots<*const c_char>) -> Status {
    names.fill(count, module.names.iter().map(|name| name.as_ptr()))
}

fn properties(_: Arc<Module>, properties: &mut ze_module_properties_t) -> Status {
    properties.flags = 0;
    Ok(())
}

fn log_text(log: Arc<BuildLog>, size: &mut usize, text: Slots<c_char>) -> Status {
    text.fill_bytes(size, log.0.as_bytes_with_nul())
}

table! {
    zeGetModuleProcAddrTable: ze_module_dditable_t {
        pfnCreate: zeModuleCreate = create,
        pfnDestroy: zeModuleDestroy = |module: ze_module_handle_t| handles::destroy::<Module>(module.0).map(drop),
        pfnGetNativeBinary: zeModuleGetNativeBinary = native_binary,
        pfnGetKernelNames: zeModuleGetKernelNames = kernel_names,
        pfnGetProperties: zeModuleGetProperties = properties,
    }
}

table! {
    zeGetModuleBuildLogProcAddrTable: ze_module_build_log_dditable_t {
        pfnDestroy: zeModuleBuildLogDestroy = |log: ze_module_build_log_handle_t| handles::destroy::<BuildLog>(log.0).map(drop),
        pfnGetString: zeModuleBuildLogGetString = log_text,
    }
}
