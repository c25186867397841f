//! Intel's native binaries: ELF files whose section `.ze_info` says how to launch each kernel.

use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget};
use serde::Deserialize;

use crate::disassembler::disassemble;
use crate::gpu::Generation;
use crate::kernel_info::{DeclaredParameter, KernelInfo};
use crate::variables::{Segment, Variables};
use crate::{Error, Gpu, Kernel, Result};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A native binary whose kernels are not decoded yet.
pub struct Binary {
    gpu: &'static Gpu,
    kernels: Vec<(KernelInfo, Vec<u8>)>,
    variables: Arc<Variables>,
}

#[derive(Deserialize)]
struct ModuleInfo {
    #[serde(default)]
    kernels: Vec<KernelInfo>,
    #[serde(default)]
    kernels_misc_info: Vec<Declaration>,
}

#[derive(Deserialize)]
struct Declaration {
    name: String,
    #[serde(default)]
    args_info: Vec<DeclaredParameter>,
}

/// A bound on what a damaged binary can make us allocate.
const MAX_ZEROED_BYTES: u64 = 1 << 30;

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::Binary(format!("is damaged: {why}"))
}

impl Binary {
    /// Whether `bytes` start as a native binary does.
    pub fn is_native(bytes: &[u8]) -> bool {
        bytes.starts_with(&object::elf::ELFMAG)
    }

    /// Reads a binary that was made for `gpu`'s generation.
    pub fn parse(bytes: &[u8], gpu: &'static Gpu) -> Result<Self> {
        let elf = Elf::parse(bytes).map_err(damaged)?;
        check_generation(&elf, gpu)?;
        let text = String::from_utf8_lossy(section(&elf, ".ze_info")?);
        let module: ModuleInfo =
            yaml_serde::from_str(text.trim_end_matches('\0')).map_err(damaged)?;
        let mut kernels = Vec::new();
        for mut info in module.kernels {
            // The compiler's own holder for a module's symbols.
            if info.name == "Intel_Symbol_Table_Void_Program" {
                continue;
            }
            if let Some(found) = module.kernels_misc_info.iter().find(|it| it.name == info.name) {
                info.declared = found.args_info.clone();
            }
            info.check()?;
            let code = format!(".text.{}", info.name);
            check_relocations(&elf, &code)?;
            kernels.push((info, section(&elf, &code)?.to_vec()));
        }
        let (constants, globals) = (segment(&elf, ".data.const")?, segment(&elf, ".data.global")?);
        Ok(Self { gpu, kernels, variables: Arc::new(Variables { constants, globals }) })
    }

    /// Its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.kernels.iter().map(|(info, _)| info)
    }

    /// Decodes a kernel.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (info, code) = (self.kernels.iter().find(|(info, _)| info.name == name))
            .ok_or_else(|| Error::Binary(format!("has no kernel {name}")))?;
        let assembly = disassemble(code, self.gpu)?;
        Ok(Kernel::new(self.gpu, info.clone(), &assembly, self.variables.clone()))
    }
}

fn section<'a>(elf: &Elf<'a>, name: &str) -> Result<&'a [u8]> {
    let section = elf.section_by_name(name).ok_or_else(|| damaged(format!("it lacks {name}")))?;
    section.data().map_err(damaged)
}

fn segment(elf: &Elf, name: &str) -> Result<Segment> {
    check_relocations(elf, name)?;
    let zeros = elf.section_by_name(&format!("{name}.zeroinit")).map_or(0, |zeros| zeros.size());
    if zeros > MAX_ZEROED_BYTES {
        return Err(Error::Binary(format!("has more than {MAX_ZEROED_BYTES} bytes of variables")));
    }
    Ok(Segment::new(section(elf, name).unwrap_or_default(), zeros as usize))
}

/// oneDNN aligns its notes in a way that ELF readers refuse, so the note is found by its header.
fn check_generation(elf: &Elf, gpu: &Gpu) -> Result<()> {
    const CORE_FAMILY_NOTE: &[u8; 20] = b"\x08\0\0\0\x04\0\0\0\x02\0\0\0IntelGT\0";
    let own: u32 = match gpu.generation {
        Generation::XeHpg => 0xC07,
        Generation::Xe2 => 0xC09,
    };
    let wanted = [CORE_FAMILY_NOTE.as_slice(), &own.to_le_bytes()].concat();
    if section(elf, ".note.intelgt.compat")?.windows(wanted.len()).any(|note| note == wanted) {
        return Ok(());
    }
    Err(Error::Binary(format!("is for another GPU than {}", gpu.name)))
}

/// The driver's own patches are zero for an ordinary launch. Any other symbol needs a linker.
fn check_relocations(elf: &Elf, name: &str) -> Result<()> {
    for (_, relocation) in elf.section_by_name(name).iter().flat_map(|it| it.relocations()) {
        if let RelocationTarget::Symbol(index) = relocation.target() {
            let symbol = elf.symbol_by_index(index).and_then(|it| it.name()).map_err(damaged)?;
            if !symbol.starts_with("__INTEL_") {
                return Err(Error::Binary(format!(
                    "refers to `{symbol}`: linking is not modelled, so neither are printf and calls by pointer"
                )));
            }
        }
    }
    Ok(())
}
