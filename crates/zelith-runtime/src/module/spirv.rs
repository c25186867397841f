//! Reads what a SPIR-V module needs, and what its kernels take.
//!
//! Only a few instructions matter, and all others are stepped over by their length. So a module
//! may use instructions that are newer than this crate.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use crate::{Device, Result, error::require};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

const OP_EXTENSION: u32 = 10;
const OP_MEMORY_MODEL: u32 = 14;
const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_TYPE_POINTER: u32 = 32;
const OP_TYPE_FUNCTION: u32 = 33;
const OP_SPEC_CONSTANT_TRUE: u32 = 48;
const OP_SPEC_CONSTANT_FALSE: u32 = 49;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_END: u32 = 56;
const OP_FUNCTION_CALL: u32 = 57;
const OP_DECORATE: u32 = 71;

const CAPABILITY_KERNEL: u32 = 6;
const CAPABILITY_FLOAT16: u32 = 9;
const CAPABILITY_FLOAT64: u32 = 10;
const CAPABILITY_INT64_ATOMICS: u32 = 12;
const ADDRESSING_PHYSICAL64: u32 = 2;
const MODE_LOCAL_SIZE: u32 = 17;
const MODE_SUBGROUP_SIZE: u32 = 35;
const STORAGE_UNIFORM_CONSTANT: u32 = 0;
const STORAGE_WORKGROUP: u32 = 4;
const STORAGE_CROSS_WORKGROUP: u32 = 5;
const DECORATION_SPEC_ID: u32 = 1;

/// What a kernel takes in one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Buffer,
    Local,
    /// A number of this many bytes.
    Value(usize),
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Buffer => f.write_str("a buffer"),
            Self::Local => f.write_str("local memory"),
            Self::Value(bytes) => write!(f, "a value of {bytes} bytes"),
        }
    }
}

#[derive(Default)]
pub(super) struct EntryPoint {
    pub name: String,
    /// `None` for a type that is left for the driver to check, such as a structure.
    pub parameters: Vec<Option<Parameter>>,
    function: u32,
    group_size: Option<[u32; 3]>,
    sub_group_size: Option<u32>,
}

#[derive(Default)]
pub(super) struct Summary {
    pub entry_points: Vec<EntryPoint>,
    /// The size in bytes of each specialization constant, by its id.
    pub constants: HashMap<u32, usize>,
    pub extensions: Vec<String>,
    version: (u16, u16),
    capabilities: Vec<u32>,
    addressing: Option<u32>,
}

/// What result ids stand for, as far as the summary needs to know.
#[derive(Default)]
struct Definitions<'a> {
    types: HashMap<u32, Parameter>,
    signatures: HashMap<u32, &'a [u32]>,
    spec_ids: HashMap<u32, u32>,
    open_function: Option<u32>,
    whole_functions: HashSet<u32>,
    /// Entry points and callees.
    needed_functions: HashSet<u32>,
}

impl Summary {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let (words, odd_bytes) = bytes.as_chunks();
        let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
        require!(
            words.first() == Some(&MAGIC),
            "this is not a SPIR-V binary: assemble text with spirv-as, or compile it with ocloc"
        );
        require!(
            odd_bytes.is_empty() && words.len() > HEADER_WORDS,
            "the SPIR-V module is cut short"
        );
        let [_, minor, major, _] = words[1].to_le_bytes();
        let mut summary = Self { version: (major.into(), minor.into()), ..Self::default() };
        let mut definitions = Definitions::default();
        let mut rest = &words[HEADER_WORDS..];
        while let Some(first) = rest.first() {
            let (len, at) = ((first >> 16) as usize, words.len() - rest.len());
            require!(
                (1..=rest.len()).contains(&len),
                "the SPIR-V module is cut short or damaged at word {at}"
            );
            summary.note(first & 0xffff, &rest[1..len], &mut definitions);
            rest = &rest[len..];
        }
        require!(
            summary.capabilities.contains(&CAPABILITY_KERNEL)
                && summary.addressing == Some(ADDRESSING_PHYSICAL64),
            "Level Zero runs SPIR-V with the Kernel capability and 64-bit addresses: compile for \
             spirv64 or OpenCL, not for Vulkan"
        );
        require!(!summary.entry_points.is_empty(), "the SPIR-V module has no kernel");
        require!(
            definitions.open_function.is_none()
                && definitions.needed_functions.is_subset(&definitions.whole_functions),
            "the SPIR-V module is cut short: a function is missing or unfinished"
        );
        Ok(summary)
    }

    fn note<'a>(&mut self, opcode: u32, operands: &'a [u32], known: &mut Definitions<'a>) {
        let kernels = self.entry_points.iter_mut();
        match (opcode, operands) {
            (OP_CAPABILITY, &[capability]) => self.capabilities.push(capability),
            (OP_EXTENSION, name) => self.extensions.push(string(name)),
            (OP_MEMORY_MODEL, &[addressing, _]) => self.addressing = Some(addressing),
            (OP_ENTRY_POINT, &[_, function, ref name @ ..]) => {
                known.needed_functions.insert(function);
                self.entry_points.push(EntryPoint {
                    name: string(name),
                    function,
                    ..Default::default()
                });
            }
            (OP_EXECUTION_MODE, &[function, ref mode @ ..]) => {
                for kernel in kernels.filter(|kernel| kernel.function == function) {
                    match *mode {
                        [MODE_LOCAL_SIZE, x, y, z] => kernel.group_size = Some([x, y, z]),
                        [MODE_SUBGROUP_SIZE, size] => kernel.sub_group_size = Some(size),
                        _ => {}
                    }
                }
            }
            (OP_DECORATE, &[target, DECORATION_SPEC_ID, id]) => {
                _ = known.spec_ids.insert(target, id)
            }
            (OP_TYPE_INT | OP_TYPE_FLOAT, &[id, bits, ..]) => {
                known.types.insert(id, Parameter::Value(bits.div_ceil(8) as usize));
            }
            (OP_TYPE_POINTER, &[id, STORAGE_CROSS_WORKGROUP | STORAGE_UNIFORM_CONSTANT, _]) => {
                known.types.insert(id, Parameter::Buffer);
            }
            (OP_TYPE_POINTER, &[id, STORAGE_WORKGROUP, _]) => {
                _ = known.types.insert(id, Parameter::Local)
            }
            (OP_TYPE_FUNCTION, &[id, _, ref parameters @ ..]) => {
                _ = known.signatures.insert(id, parameters)
            }
            (OP_SPEC_CONSTANT_TRUE | OP_SPEC_CONSTANT_FALSE | OP_SPEC_CONSTANT, &[ty, id, ..]) => {
                let bytes = match known.types.get(&ty) {
                    Some(&Parameter::Value(bytes)) => bytes,
                    _ => size_of::<bool>(),
                };
                self.constants.extend(known.spec_ids.get(&id).map(|&spec_id| (spec_id, bytes)));
            }
            (OP_FUNCTION_CALL, &[_, _, callee, ..]) => _ = known.needed_functions.insert(callee),
            (OP_FUNCTION_END, _) => known.whole_functions.extend(known.open_function.take()),
            (OP_FUNCTION, &[_, function, _, signature]) => {
                known.open_function = Some(function);
                let types = known.signatures.get(&signature).copied().unwrap_or_default();
                for kernel in kernels.filter(|kernel| kernel.function == function) {
                    kernel.parameters =
                        types.iter().map(|ty| known.types.get(ty).copied()).collect();
                }
            }
            _ => {}
        }
    }

    /// Names, all at once, what the module needs and the device lacks.
    pub fn check(&self, device: &Device, assumed_extensions: &[String]) -> Result<()> {
        let info = device.info();
        let mut lacking = Vec::new();
        if self.version > info.spirv_version {
            let ((major, minor), (most_major, most_minor)) = (self.version, info.spirv_version);
            lacking
                .push(format!("SPIR-V {major}.{minor} (its newest is {most_major}.{most_minor})"));
        }
        for (capability, present, name) in [
            (CAPABILITY_FLOAT16, info.fp16, "fp16 (the Float16 capability)"),
            (
                CAPABILITY_FLOAT64,
                info.fp64,
                "fp64 (the Float64 capability, which any `double` brings in, even in code that never runs)",
            ),
            (CAPABILITY_INT64_ATOMICS, info.int64_atomics, "the Int64Atomics capability"),
        ] {
            if !present && self.capabilities.contains(&capability) {
                lacking.push(name.into());
            }
        }
        for extension in &self.extensions {
            if !info.has_spirv_extension(extension) && !assumed_extensions.contains(extension) {
                let hint = match device.compiler().withholds(extension) {
                    true => " (the hardware has it: see `zelith doctor`)",
                    false => "",
                };
                lacking.push(format!("the extension {}{hint}", extension.escape_debug()));
            }
        }
        for kernel in &self.entry_points {
            let name = kernel.name.escape_debug();
            if let Some(size) =
                kernel.sub_group_size.filter(|size| !info.sub_group_sizes.contains(size))
            {
                lacking.push(format!(
                    "the sub-group size {size} of `{name}` (it has {:?})",
                    info.sub_group_sizes
                ));
            }
            let items =
                kernel.group_size.map_or(1, |size| size.into_iter().fold(1, u32::saturating_mul));
            if items > info.max_group_size {
                lacking.push(format!(
                    "the work-group size {items} of `{name}` (its limit is {})",
                    info.max_group_size
                ));
            }
        }
        match lacking.is_empty() {
            true => Ok(()),
            false => Err(device.lacks(format!("what this module needs: {}", lacking.join(", ")))),
        }
    }
}

fn string(words: &[u32]) -> String {
    zelith_sys::text(bytemuck::cast_slice(words))
}
