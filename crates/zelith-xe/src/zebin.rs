//! Intel's native binaries: ELF files whose section `.ze_info` says how to launch each kernel.

use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget};
use serde::Deserialize;

use crate::disassembler::disassemble;
use crate::gpu::Generation;
use crate::variables::{Segment, Variables};
use crate::{Error, Gpu, Kernel, Parameter, Result};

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

/// What `.ze_info` says of a kernel.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KernelInfo {
    /// Its name.
    pub name: String,
    pub(crate) execution_env: Environment,
    pub(crate) payload_arguments: Vec<PayloadEntry>,
    pub(crate) per_thread_payload_arguments: Vec<PayloadEntry>,
    pub(crate) binding_table_indices: Vec<Binding>,
    pub(crate) per_thread_memory_buffers: Vec<ThreadBuffer>,
    #[serde(skip)]
    declared: Vec<DeclaredParameter>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Environment {
    pub grf_count: usize,
    pub simd_size: usize,
    pub slm_size: usize,
    pub spill_size: usize,
    pub inline_data_payload_size: usize,
    pub offset_to_skip_per_thread_data_load: u32,
    pub require_disable_eufusion: bool,
    pub required_work_group_size: Option<[u32; 3]>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PayloadEntry {
    pub arg_type: String,
    pub offset: usize,
    pub size: usize,
    pub arg_index: usize,
    /// Where this piece starts in a structure that is passed by value.
    pub source_offset: usize,
    pub addrmode: String,
    pub bti_value: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Binding {
    pub bti_value: u32,
    pub arg_index: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ThreadBuffer {
    pub r#type: String,
    pub size: usize,
    /// The size is that of each lane.
    pub is_simt_thread: bool,
}

#[derive(Deserialize)]
struct Declaration {
    name: String,
    #[serde(default)]
    args_info: Vec<DeclaredParameter>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DeclaredParameter {
    index: usize,
    address_qualifier: String,
    /// The type and its size, as in `int;4`.
    type_name: String,
}

/// Bounds on what a damaged binary can make us allocate.
const MAX_PARAMETERS: usize = 2048;
const MAX_PAYLOAD_BYTES: usize = 1 << 16;
const MAX_ZEROED_BYTES: u64 = 1 << 30;
const MAX_THREAD_BUFFER_BYTES: usize = 16 << 20;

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

impl KernelInfo {
    fn check(&self) -> Result<()> {
        let environment = &self.execution_env;
        let mut entries = self.payload_arguments.iter().chain(&self.per_thread_payload_arguments);
        let fits = |entry: &PayloadEntry| {
            entry.arg_index < MAX_PARAMETERS
                && entry.offset.max(entry.size).max(entry.source_offset) < MAX_PAYLOAD_BYTES
        };
        let is_sound = [8, 16, 32].contains(&environment.simd_size)
            && (32..=256).contains(&environment.grf_count)
            && environment.inline_data_payload_size <= 64
            && entries.all(fits)
            && self.declared.iter().all(|parameter| parameter.index < MAX_PARAMETERS)
            && self.per_thread_memory_buffers.iter().all(|it| it.size <= MAX_THREAD_BUFFER_BYTES);
        if is_sound {
            return Ok(());
        }
        Err(Error::Binary(format!("describes {} with sizes that are not modelled", self.name)))
    }

    /// Lanes in each of its threads.
    pub fn subgroup_size(&self) -> u32 {
        self.execution_env.simd_size as u32
    }

    /// The work-group size that it demands.
    pub fn group_size(&self) -> Option<[u32; 3]> {
        self.execution_env.required_work_group_size.filter(|size| !size.contains(&0))
    }

    /// Bytes of local memory in its own variables.
    pub fn local_bytes(&self) -> usize {
        self.execution_env.slm_size
    }

    /// Whether each thread takes the registers of two.
    pub fn has_large_register_file(&self) -> bool {
        self.execution_env.grf_count > 128
    }

    /// What its parameters take. The payload leaves out unused ones, so declarations come first.
    pub fn parameters(&self) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        let mut set = |index: usize, parameter| {
            parameters.resize(parameters.len().max(index + 1), Parameter::Pointer);
            parameters[index] = parameter;
        };
        if self.declared.is_empty() {
            for entry in &self.payload_arguments {
                let parameter = match (entry.arg_type.as_str(), entry.addrmode.as_str()) {
                    ("arg_bypointer", "slm") => Parameter::Local,
                    ("arg_bypointer", _) => Parameter::Pointer,
                    ("arg_byvalue", _) => Parameter::Value(entry.source_offset + entry.size),
                    _ => continue,
                };
                set(entry.arg_index, parameter);
            }
        }
        for declared in &self.declared {
            let size = declared.type_name.rsplit(';').next().and_then(|size| size.parse().ok());
            let parameter = match declared.address_qualifier.as_str() {
                "__local" => Parameter::Local,
                "__private" => Parameter::Value(size.unwrap_or(0)),
                _ => Parameter::Pointer,
            };
            set(declared.index, parameter);
        }
        parameters
    }
}
