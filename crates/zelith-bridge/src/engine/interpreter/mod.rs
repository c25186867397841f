//! The `interpreter` engine: the `cpu` engine with [`zelith_lanes`] in place of the OpenCL runtime.
//!
//! Compiling a large kernel takes that runtime seconds. This takes milliseconds, which suits tests
//! that run hundreds of kernels on small inputs.
//!
//! It poisons local and private memory, drops the low bits of a misaligned block access, and
//! reports a barrier that some sub-groups miss. It has no variables in global memory.

mod arithmetic;
mod control;
mod groups;
mod memory;
mod translator;

use std::sync::Arc;

use zelith_lanes::{ALIGNMENT, Code, Grid, Initial, Machine};

use super::{Argument, Error, Launch, Result};
use crate::spirv::module::Module;
use crate::spirv::placement::reserve;
use crate::spirv::signatures;
use translator::{Part, Translator};

pub struct Program(Vec<(String, Arc<Kernel>)>);

pub struct Kernel {
    code: Code,
    /// The scalars of each parameter, with their registers.
    parameters: Vec<Vec<(Part, u32)>>,
    local_bytes: usize,
}

impl Program {
    pub fn new(words: &[u32]) -> Result<Self> {
        let translate = || -> std::result::Result<_, String> {
            let module = Module::parse(words)?;
            let kernels = signatures(&module)?.into_iter();
            kernels
                .map(|kernel| {
                    Ok((kernel.name.clone(), Arc::new(Translator::translate(&module, &kernel)?)))
                })
                .collect()
        };
        translate().map(Self).map_err(|why| {
            Error::Build(format!("error: the interpreter cannot run this module: {why}"))
        })
    }
}

impl super::Program for Program {
    /// Translating again is as quick as loading would be.
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn kernel(&self, name: &str) -> Result<Arc<dyn super::Kernel>> {
        let (_, kernel) = self
            .0
            .iter()
            .find(|(known, _)| known == name)
            .ok_or_else(|| Error::Build(format!("there is no kernel {name}")))?;
        Ok(kernel.clone())
    }
}

impl super::Kernel for Kernel {}

impl Kernel {
    /// Runs to the end. `reach` translates pointer arguments.
    pub fn run(
        &self,
        machine: &mut Machine,
        launch: &Launch,
        reach: impl Fn(usize) -> *mut u8,
    ) -> Result<()> {
        let (mut arguments, mut local_bytes) = (Vec::new(), self.local_bytes);
        for (parameter, argument) in self.parameters.iter().zip(&launch.arguments) {
            for &(part, register) in parameter {
                let initial = match argument {
                    Argument::Pointer(address) => Initial::Constant(reach(*address) as u64),
                    Argument::Value(bytes) => {
                        let scalar = &bytes[part.offset as usize..][..part.bytes() as usize];
                        Initial::Constant(
                            scalar
                                .iter()
                                .rev()
                                .fold(0, |value, &byte| value << 8 | u64::from(byte)),
                        )
                    }
                    Argument::Local(size) => {
                        Initial::Local(reserve(&mut local_bytes, *size, ALIGNMENT))
                    }
                };
                arguments.push((register, initial));
            }
        }
        let grid = Grid {
            group_count: launch.group_count,
            group_size: launch.group_size,
            arguments: &arguments,
            local_bytes,
        };
        // SAFETY: the driver keeps the memory that the arguments name alive. What the kernel does
        // with it is the client's promise.
        unsafe { machine.run(&self.code, &grid) }.map_err(|rule| Error::Failed(rule.into()))
    }
}
