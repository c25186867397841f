//! What a native binary says of each kernel: its parameters, and what its threads need.

use serde::Deserialize;

use crate::{Error, Result};

/// Bounds on what a damaged binary can make us allocate.
const MAX_PARAMETERS: usize = 2048;
const MAX_PAYLOAD_BYTES: usize = 1 << 16;
const MAX_THREAD_BUFFER_BYTES: usize = 16 << 20;

/// What a kernel's parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// An address in global memory.
    Pointer,
    /// A size of local memory.
    Local,
    /// That many bytes.
    Value(usize),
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
    pub(crate) declared: Vec<DeclaredParameter>,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeclaredParameter {
    index: usize,
    address_qualifier: String,
    /// The type and its size, as in `int;4`.
    type_name: String,
}

impl KernelInfo {
    pub(crate) fn check(&self) -> Result<()> {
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
