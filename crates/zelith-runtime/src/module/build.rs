//! Builds modules, from the disk cache where it can.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_void},
    fmt, ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytemuck::NoUninit;
use zelith_sys::*;

use super::spirv::{EntryPoint, Summary};
use crate::{
    ContextOptions, Error, Result, Store,
    compiler::Watched,
    error::{invalid, require},
    ffi::{Caller, call, plausible},
    handles::{Owned, RawContext},
};

const LARGE_BUFFER_FLAG: &str = "-ze-opt-greater-than-4GB-buffer-required";
const MAX_BINARY_BYTES: u64 = 1 << 30;
const MAX_LOG_BYTES: u64 = 16 << 20;

static COMPILED: AtomicU64 = AtomicU64::new(0);

/// How many modules this process has compiled from SPIR-V, rather than loaded from the cache.
pub fn modules_compiled() -> u64 {
    COMPILED.load(Ordering::Relaxed)
}

/// How a module is built.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModuleOptions {
    flags: String,
    constants: BTreeMap<u32, Vec<u8>>,
    large_buffers: Option<bool>,
    assumed_extensions: Vec<String>,
}

impl ModuleOptions {
    /// Adds flags for the driver's compiler, such as `-ze-opt-large-register-file`.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags = format!("{} {flags}", self.flags).trim().into();
        self
    }

    /// Sets the specialization constant whose `SpecId` is `id`. The value has the constant's size.
    pub fn constant(mut self, id: u32, value: impl NoUninit) -> Self {
        self.constants.insert(id, bytemuck::bytes_of(&value).into());
        self
    }

    /// Whether the kernels use 64-bit offsets, as buffers past the device's allocation limit
    /// need. The default is the context's [setting](crate::ContextOptions::large_buffers).
    pub fn large_buffers(mut self, enabled: bool) -> Self {
        self.large_buffers = Some(enabled);
        self
    }

    /// Lets the module declare a SPIR-V extension that is not in
    /// [`spirv_extensions`](crate::DeviceInfo::spirv_extensions). If Intel's compiler does not
    /// know it either, the driver ends the process.
    pub fn assume_extension(mut self, name: &str) -> Self {
        self.assumed_extensions.push(name.into());
        self
    }
}

/// Compiled kernels. Cheap to clone.
#[derive(Clone)]
pub struct Module(pub(super) Arc<ModuleInner>);

pub(super) struct ModuleInner {
    pub module: Owned<ze_module_handle_t>,
    pub entry_points: Vec<EntryPoint>,
    pub large_buffers: bool,
    from_cache: bool,
}

impl Module {
    /// Builds a module in `raw`, or loads the last such build from that context's cache.
    pub(crate) fn build(
        raw: &Arc<RawContext>,
        context_options: &ContextOptions,
        spirv: &[u8],
        options: &ModuleOptions,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("module", bytes = spirv.len()).entered();
        raw.alive()?;
        let summary = Summary::read(spirv)?;
        summary.check(&raw.device, &options.assumed_extensions)?;
        for (id, value) in &options.constants {
            let Some(&bytes) = summary.constants.get(id) else {
                return Err(invalid!("the module has no specialization constant {id}"));
            };
            require!(
                bytes <= size_of::<u64>(),
                "specialization constant {id} is wider than 64 bits"
            );
            require!(
                bytes == value.len(),
                "specialization constant {id} has {bytes} bytes, not {}",
                value.len()
            );
        }

        let is_flagged = options.flags.split_whitespace().any(|flag| flag == LARGE_BUFFER_FLAG);
        let large_buffers =
            is_flagged || options.large_buffers.unwrap_or(context_options.large_buffers);
        let extra = if large_buffers && !is_flagged { LARGE_BUFFER_FLAG } else { "" };
        let flags = CString::new(format!("{} {extra}", options.flags).trim())
            .map_err(|_| invalid!("build flags cannot hold a NUL"))?;

        let source = Source { spirv, flags: &flags, constants: &options.constants };
        let store = context_options.module_cache.as_ref();
        let (module, from_cache) = Self::load_or_compile(raw, store, &source, &summary)?;
        let entry_points = summary.entry_points;
        Ok(Self(Arc::new(ModuleInner { module, entry_points, large_buffers, from_cache })))
    }

    fn load_or_compile(
        raw: &Arc<RawContext>,
        store: Option<&Store>,
        source: &Source<'_>,
        summary: &Summary,
    ) -> Result<(Owned<ze_module_handle_t>, bool)> {
        let cache = store.map(|store| (store, source.cache_key(raw)));
        if let Some(binary) = cache.as_ref().and_then(|(store, key)| store.get(key)) {
            match create(raw, ZE_MODULE_FORMAT_NATIVE, &binary, source.flags, None) {
                Ok(module) => return Ok((module, true)),
                Err(error) => tracing::debug!("rebuilding a cached module: {error}"),
            }
            raw.alive()?;
        }
        let (kernel, extensions) = (&summary.entry_points[0].name, &summary.extensions);
        let watched = Watched { spirv: source.spirv, kernel, extensions };
        let module =
            raw.device.compiler().watch(watched, cache.is_some(), || source.compile(raw))?;
        if let Some((store, key)) = cache {
            match native_binary(&module).map(|binary| store.put(&key, &binary)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::debug!("cannot write to the module cache: {error}"),
                Err(error) => tracing::debug!("cannot cache a module: {error}"),
            }
            raw.alive()?;
        }
        Ok((module, false))
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.0.entry_points.iter().map(|entry_point| &*entry_point.name)
    }

    /// Whether it came from the disk cache.
    pub fn is_from_cache(&self) -> bool {
        self.0.from_cache
    }

    /// The device's own code, as `ocloc disasm` reads it.
    pub fn native_binary(&self) -> Result<Vec<u8>> {
        native_binary(&self.0.module)
    }

    /// The Level Zero handle, valid while this module or a kernel of it lives.
    pub fn as_raw(&self) -> ze_module_handle_t {
        self.0.module.handle
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names().collect::<Vec<_>>()).finish()
    }
}

/// Everything of the user's that decides a build's result.
///
/// The cache's key adds the device, the driver's version and the compiler.
struct Source<'a> {
    spirv: &'a [u8],
    flags: &'a CStr,
    constants: &'a BTreeMap<u32, Vec<u8>>,
}

impl Source<'_> {
    fn cache_key(&self, context: &RawContext) -> Vec<u8> {
        let (device, driver) = (context.device.info(), context.device.driver_info());
        // Not the driver's UUID: Intel's changes with every process.
        let identity = device.model_key();
        let build = (driver.version, driver.api_version, self.flags, self.constants);
        let compiler = context.device.compiler().key_suffix();
        [format!("{identity} {build:?}\n{compiler}").as_bytes(), self.spirv].concat()
    }

    fn compile(&self, context: &Arc<RawContext>) -> Result<Owned<ze_module_handle_t>> {
        let _span = tracing::debug_span!("compile").entered();
        let ids: Vec<u32> = self.constants.keys().copied().collect();
        // Intel's driver may read eight bytes, whatever the constant's size.
        let widen =
            |value: &Vec<u8>| value.iter().rev().fold(0, |wide, &byte| wide << 8 | u64::from(byte));
        let values: Vec<u64> = self.constants.values().map(widen).collect();
        let mut pointers: Vec<*const c_void> =
            values.iter().map(|value| ptr::from_ref(value).cast()).collect();
        let constants = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: pointers.as_mut_ptr(),
        };
        let constants = (!ids.is_empty()).then_some(&constants);
        let module = create(context, ZE_MODULE_FORMAT_IL_SPIRV, self.spirv, self.flags, constants)?;
        COMPILED.fetch_add(1, Ordering::Relaxed);
        Ok(module)
    }
}

fn create(
    context: &Arc<RawContext>,
    format: ze_module_format_t,
    input: &[u8],
    flags: &CStr,
    constants: Option<&ze_module_constants_t>,
) -> Result<Owned<ze_module_handle_t>> {
    let description = ze_module_desc_t {
        format,
        inputSize: input.len(),
        pInputModule: input.as_ptr(),
        pBuildFlags: flags.as_ptr(),
        pConstants: constants.map_or(ptr::null(), ptr::from_ref),
        ..Default::default()
    };
    let (mut module, mut log) = Default::default();
    let device = context.device.as_raw();
    // SAFETY: the context covers the device, and everything described outlives the call.
    let built = unsafe {
        call!(context, zeModuleCreate(context.handle, device, &description, &mut module, &mut log))
    };
    // SAFETY: the log is ours, and nothing else refers to it.
    let log = (!log.0.is_null()).then(|| unsafe { Owned::new(context, log) });
    match built {
        // SAFETY: kernels hold their module, and queues hold the kernels that they run.
        Ok(()) => Ok(unsafe { Owned::new(context, module) }),
        // Intel's driver says "out of memory" for a kernel with too much local memory.
        Err(error @ (Error::Driver { code, .. } | Error::OutOfMemory { code, .. })) => {
            let log = match log.as_ref().map(read_log) {
                Some(Ok(text)) if !text.is_empty() => text,
                _ if matches!(error, Error::OutOfMemory { .. }) => return Err(error),
                Some(Err(cause)) => format!("(unreadable: {cause})"),
                _ => "(empty)".into(),
            };
            Err(Error::Build { code, log })
        }
        Err(error) => Err(error),
    }
}

fn read_log(Owned { handle, context }: &Owned<ze_module_build_log_handle_t>) -> Result<String> {
    let mut size = 0;
    // SAFETY: a null buffer asks for the size alone.
    unsafe { call!(context, zeModuleBuildLogGetString(*handle, &mut size, ptr::null_mut())) }?;
    let mut log: Vec<c_char> =
        vec![0; plausible("zeModuleBuildLogGetString", size as u64, MAX_LOG_BYTES)? + 1];
    // SAFETY: the buffer holds `size` bytes, and one more for a terminator.
    unsafe { call!(context, zeModuleBuildLogGetString(*handle, &mut size, log.as_mut_ptr())) }?;
    Ok(text(&log).trim().into())
}

fn native_binary(Owned { handle, context }: &Owned<ze_module_handle_t>) -> Result<Vec<u8>> {
    let mut size = 0;
    // SAFETY: a null buffer asks for the size alone.
    unsafe { call!(context, zeModuleGetNativeBinary(*handle, &mut size, ptr::null_mut())) }?;
    let mut binary = vec![0; plausible("zeModuleGetNativeBinary", size as u64, MAX_BINARY_BYTES)?];
    // SAFETY: the buffer holds `size` bytes.
    unsafe { call!(context, zeModuleGetNativeBinary(*handle, &mut size, binary.as_mut_ptr())) }?;
    binary.truncate(size);
    Ok(binary)
}
