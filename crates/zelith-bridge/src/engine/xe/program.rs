//! Modules of machine code, and their launches.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_xe::cost::Cost;
use zelith_xe::{Allocation, Binary, Gpu, Options};

use crate::engine::{self, Argument, Error, Launch, Result, cache};
use crate::faults;
use crate::spirv::{Parameter, Signature};

pub struct Program {
    bytes: Vec<u8>,
    binary: Binary,
    /// Someone else built it.
    is_foreign: bool,
}

pub struct Kernel {
    name: String,
    code: zelith_xe::Kernel,
    is_foreign: bool,
    noted: Mutex<BTreeSet<&'static str>>,
}

fn build_error(error: zelith_xe::Error) -> Error {
    match error {
        zelith_xe::Error::Build(log) => Error::Build(log),
        other => Error::Build(format!("error: {other}")),
    }
}

impl Program {
    pub fn compile(spirv: &[u32], gpu: &'static Gpu, flags: &str) -> Result<Self> {
        let spirv = bytemuck::cast_slice(spirv);
        let compiler = zelith_xe::compiler_identity().map_err(build_error)?;
        let made_by = format!("{compiler}\n{}\n{flags}\n", gpu.name);
        let load = |bytes: &[u8]| Self::load(bytes, gpu, false);
        cache::load_or_build(&[made_by.as_bytes(), spirv], load, || {
            load(&zelith_xe::compile(spirv, gpu, flags).map_err(build_error)?)
        })
    }

    pub fn load(bytes: &[u8], gpu: &'static Gpu, is_foreign: bool) -> Result<Self> {
        let binary = Binary::parse(bytes, gpu).map_err(build_error)?;
        Ok(Self { bytes: bytes.to_vec(), binary, is_foreign })
    }

    /// What the binary itself says of its kernels.
    pub fn signatures(&self) -> Vec<Signature> {
        let parameter = |parameter| match parameter {
            zelith_xe::Parameter::Pointer => Parameter::Pointer,
            zelith_xe::Parameter::Local => Parameter::Local,
            zelith_xe::Parameter::Value(size) => Parameter::Value(size),
        };
        let signature = |kernel: &zelith_xe::KernelInfo| Signature {
            name: kernel.name.clone(),
            function: 0,
            parameters: kernel.parameters().into_iter().map(parameter).collect(),
            group_size: kernel.group_size(),
            subgroup_size: Some(kernel.subgroup_size()),
            local_bytes: kernel.local_bytes() as u64,
            reports_status: false,
            uses_matrices: false,
        };
        self.binary.kernels().map(signature).collect()
    }

    pub fn has_large_register_file(&self) -> bool {
        self.binary.kernels().any(zelith_xe::KernelInfo::has_large_register_file)
    }
}

impl engine::Program for Program {
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.bytes.clone())
    }

    fn kernel(&self, name: &str) -> Result<Arc<dyn engine::Kernel>> {
        Ok(Arc::new(Kernel {
            name: name.to_owned(),
            code: self.binary.kernel(name).map_err(build_error)?,
            is_foreign: self.is_foreign,
            noted: Mutex::default(),
        }))
    }
}

impl engine::Kernel for Kernel {}

impl Kernel {
    pub fn run(&self, launch: &Launch, memory: &[Allocation], sample: Option<usize>) -> Result<()> {
        let arguments: Vec<_> = (launch.arguments.iter())
            .map(|argument| match argument {
                Argument::Pointer(address) => zelith_xe::Argument::Pointer(*address as u64),
                Argument::Value(bytes) => zelith_xe::Argument::Value(bytes),
                Argument::Local(size) => zelith_xe::Argument::Local(*size),
            })
            .collect();
        let Launch { group_count, group_size, .. } = *launch;
        let launch = zelith_xe::Launch { group_count, group_size, arguments: &arguments, memory };
        let costs_path = std::env::var_os("ZELITH_BRIDGE_COSTS").filter(|path| !path.is_empty());
        let options = Options {
            costs: costs_path.is_some(),
            sample,
            is_foreign: self.is_foreign,
            misreading: faults::current().misreading,
        };
        // SAFETY: the driver keeps the memory that the arguments name alive. Whatever else the
        // kernel reaches, and whether it races, is the client's promise.
        let outcome = unsafe { self.code.run(&launch, &options) }
            .map_err(|error| Error::Failed(error.to_string()))?;
        for note in outcome.notes.into_iter().filter(|note| lock(&self.noted).insert(note)) {
            eprintln!("zelith-bridge: note: kernel {}: {note}", self.name);
        }
        if let (Some(path), Some(cost)) = (costs_path, outcome.cost) {
            append(path.as_ref(), &cost).map_err(|error| {
                Error::Failed(format!("ZELITH_BRIDGE_COSTS: {}: {error}", path.display()))
            })?;
        }
        Ok(())
    }
}

/// One write keeps lines whole among threads and processes.
fn append(path: &std::path::Path, cost: &Cost) -> std::io::Result<()> {
    let line = serde_json::to_string(cost)? + "\n";
    File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())
}
