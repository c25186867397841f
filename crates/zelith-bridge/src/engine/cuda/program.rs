//! Modules. A native binary is a list of the kernels, then the machine code from CUDA's compiler.

use super::{Card, Owned};
use crate::engine::{Error, Kernel, Program, Result};
use crate::ptx::{self, Entry};
use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::sync::Arc;

const FORMAT: &[u8] = b"zelith cuda 1\0";
const INPUT_PTX: c_int = 1;
/// `CU_JIT_ERROR_LOG_BUFFER` and its size.
const LOG_OPTIONS: [c_int; 2] = [5, 6];
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

pub struct CudaProgram {
    module: Arc<Owned>,
    entries: Vec<Entry>,
    binary: Vec<u8>,
}

pub struct CudaKernel {
    pub function: super::Handle,
    /// What the kernel's own variables take of local memory.
    pub local_bytes: usize,
    _module: Arc<Owned>,
}

impl Kernel for CudaKernel {}

/// Compiles SPIR-V to a native binary.
pub fn compile(card: &Arc<Card>, spirv: &[u32]) -> Result<Vec<u8>> {
    let translation = ptx::translate(spirv).map_err(Error::Build)?;
    let mut binary = FORMAT.to_vec();
    for Entry { name, symbol, local_bytes } in &translation.kernels {
        binary.extend(format!("{symbol} {local_bytes} {name}\0").bytes());
    }
    binary.push(0);

    let text = translation.ptx + "\0";
    let mut log = vec![0_u8; 1 << 14];
    let (mut options, mut values) = (LOG_OPTIONS, [log.as_mut_ptr() as usize, log.len() - 1]);
    let mut link = || {
        let (mut code, mut size) = (std::ptr::null(), 0);
        // SAFETY: the options and the log outlive the linker, the text ends in a NUL, and the machine code is
        // copied while the linker that owns it still lives.
        unsafe {
            let linker = Owned::new(card, card.api.cuLinkDestroy, |raw| {
                cuda!(card, cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), raw))
            })?;
            let (start, name) = (text.as_ptr().cast(), c"module.ptx".as_ptr());
            cuda!(
                card,
                cuLinkAddData_v2(
                    linker.raw,
                    INPUT_PTX,
                    start,
                    text.len(),
                    name,
                    0,
                    null_mut(),
                    null_mut()
                )
            )?;
            cuda!(card, cuLinkComplete(linker.raw, &mut code, &mut size))?;
            binary.extend(std::slice::from_raw_parts(code, size));
        }
        Ok(())
    };
    link().map_err(|error: Error| {
        Error::Build(format!(
            "{error}\n{}",
            CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy()
        ))
    })?;
    Ok(binary)
}

/// The kernels of a native binary, and its machine code.
fn parse(binary: &[u8]) -> Option<(Vec<Entry>, &[u8])> {
    let mut rest = binary.strip_prefix(FORMAT)?;
    let mut entries = Vec::new();
    loop {
        let line = CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()?;
        rest = &rest[line.len() + 1..];
        if line.is_empty() {
            return Some((entries, rest));
        }
        let mut fields = line.splitn(3, ' ');
        let (symbol, local_bytes, name) =
            (fields.next()?.into(), fields.next()?.parse().ok()?, fields.next()?.into());
        entries.push(Entry { name, symbol, local_bytes });
    }
}

impl CudaProgram {
    pub fn load(card: &Arc<Card>, binary: &[u8]) -> Result<Self> {
        let (entries, code) = parse(binary)
            .ok_or_else(|| Error::Build("the cuda engine did not make this binary".into()))?;
        // A copy of its own gives the image the alignment of an allocation.
        let code = code.to_vec();
        // SAFETY: the image is one that CUDA's compiler made, as the driver's checksum has shown.
        let module = unsafe {
            Owned::new(card, card.api.cuModuleUnload, |raw| {
                cuda!(card, cuModuleLoadData(raw, code.as_ptr()))
            })
        };
        let module = Arc::new(module.map_err(|error| Error::Build(error.to_string()))?);
        Ok(Self { module, entries, binary: binary.to_vec() })
    }
}

impl Program for CudaProgram {
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.binary.clone())
    }

    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        let entry = self.entries.iter().find(|entry| entry.name == name);
        let entry =
            entry.ok_or_else(|| Error::Build(format!("the module has no kernel `{name}`")))?;
        let symbol = CString::new(entry.symbol.as_str()).unwrap_or_default();
        let (card, mut function) = (&self.module.card, super::Handle::default());
        let most_local_memory = card.description.local_memory_bytes as c_int;
        // SAFETY: the module is loaded, and the symbol is a C string.
        unsafe {
            cuda!(card, cuModuleGetFunction(&mut function, self.module.raw, symbol.as_ptr()))?;
            cuda!(card, cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, most_local_memory))?;
        }
        Ok(Arc::new(CudaKernel {
            function,
            local_bytes: entry.local_bytes,
            _module: self.module.clone(),
        }))
    }
}
