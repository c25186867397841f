//! A call's launches, with their kernels built.

use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_ir::Module;
use zelith_kernels::{Argument, Bindings, Buffer, Program};
use zelith_ops::Call;
use zelith_runtime::{Commands, Grid, Kernel, ModuleOptions};

use super::product::{Library, Product};
use super::{Gpu, Memory, Source};
use crate::Result;
use crate::cache::Once;
use crate::error::require;

pub(crate) struct Routine {
    /// The least sizes in bytes of the inputs, the outputs and the scratch buffers.
    sizes: [Vec<usize>; 3],
    launches: Vec<(Kernel, Grid, Vec<Argument>)>,
    /// Another library's work, in place of any launches.
    library: Option<LibraryRoutine>,
}

fn sizes(call: &Call, scratch: Vec<usize>) -> [Vec<usize>; 3] {
    let [inputs, outputs] = [&call.inputs, &call.outputs].map(|layouts| {
        layouts.iter().map(|layout| layout.required_bytes().unwrap_or(usize::MAX)).collect()
    });
    [inputs, outputs, scratch]
}

/// The memory that one use of a routine works on.
pub(crate) type Operands<'a> = Bindings<'a, Memory>;

impl Gpu {
    /// Builds the kernels of `program`, which was generated for `call`.
    pub fn load(&self, call: &Call, program: Program) -> Result<Routine> {
        call.validate()?;
        let mut launches = Vec::new();
        for launch in program.launches {
            let grid = Grid::new(launch.groups, launch.module.work_group().map(|len| len as u32));
            launches.push((self.kernel(launch.module)?, grid, launch.arguments));
        }
        Ok(Routine { sizes: sizes(call, program.scratch), launches, library: None })
    }

    /// Queues a routine of one output that checks no indices, with scratch from the pool.
    pub fn queue(&self, routine: &Routine, inputs: &[Memory], output: &Memory) -> Result<()> {
        let (outputs, scratch) =
            (std::slice::from_ref(output), &self.allocate_all_queued(routine.scratch())?);
        routine.queue(&*self.stream, Operands { inputs, outputs, scratch, status: None })
    }

    /// Queues a call of one output that checks no indices. With no kernel for it, the host runs it.
    pub fn run(&self, call: &Call, inputs: &[Memory], output: &Memory) -> Result<()> {
        if let Some(routine) = self.routine(call)? {
            return self.queue(&routine, inputs, output);
        }
        self.note_host_op(&format!("{} {}", call.inputs[0].dtype, call.op.name()));
        let sources: Vec<_> = inputs.iter().cloned().map(Source::Device).collect();
        self.run_on_host(call, &sources, std::slice::from_ref(output))
    }

    pub fn kernel(&self, module: Module) -> Result<Kernel> {
        Once::of(&self.kernels, module.clone()).get_or_make(|| {
            let options = ModuleOptions::default().flags(module.build_flags());
            let kernel =
                self.context().module_with(module.spirv(), &options)?.kernel(module.name())?;
            let items: usize = module.work_group().iter().product();
            if items > kernel.info().max_group_size as usize {
                let device = self.info().name.clone();
                let feature = format!("work-groups of {items} for `{}`", module.name());
                return Err(zelith_runtime::Error::Unsupported { device, feature }.into());
            }
            Ok(kernel)
        })
    }
}

impl Routine {
    pub(super) fn of_library(call: &Call, library: LibraryRoutine, scratch: Vec<usize>) -> Self {
        Self { sizes: sizes(call, scratch), launches: Vec::new(), library: Some(library) }
    }

    /// A library works on the GPU's own stream, so only that can be given its routine.
    pub fn is_recordable(&self) -> bool {
        self.library.is_none()
    }

    /// A library's product counts as one.
    pub fn launches(&self) -> usize {
        match &self.library {
            Some(library) => 1 + library.epilogue.as_deref().map_or(0, Self::launches),
            None => self.launches.len(),
        }
    }

    /// The size of each temporary buffer.
    pub fn scratch(&self) -> &[usize] {
        &self.sizes[2]
    }

    /// Whether it needs [`Bindings::status`].
    pub fn checks_indices(&self) -> bool {
        if let Some(library) = &self.library {
            return library.epilogue.as_deref().is_some_and(Self::checks_indices);
        }
        let status = Argument::Buffer(Buffer::Status);
        self.launches.iter().any(|(.., arguments)| arguments.contains(&status))
    }

    pub fn queue(&self, commands: &impl Commands, operands: Operands<'_>) -> Result<()> {
        let Operands { inputs, outputs, scratch, .. } = operands;
        let holds = |(buffers, sizes): (&[Memory], &Vec<usize>)| {
            buffers.len() >= sizes.len()
                && buffers.iter().zip(sizes).all(|(buffer, &size)| buffer.len() >= size)
        };
        require!(
            [inputs, outputs, scratch].into_iter().zip(&self.sizes).all(holds),
            "an operand does not fit its buffer"
        );
        if let Some(library) = &self.library {
            // SAFETY: the sizes have just been checked.
            return unsafe { library.queue(commands, operands) };
        }
        for (kernel, grid, arguments) in &self.launches {
            let arguments = operands.bind(arguments, Memory::to_read, Memory::to_write);
            // SAFETY: the kernel was generated for a valid call, so it stays within the layouts of
            // the operands whatever they hold, and writes no input. The buffers hold those layouts.
            unsafe { commands.launch(kernel, *grid, &arguments) }?;
        }
        Ok(())
    }
}

/// A library's product, and our kernel for its epilogue.
pub(super) struct LibraryRoutine {
    pub library: Arc<Mutex<dyn Library>>,
    pub product: Product,
    /// It reads the sums from the scratch buffer that follows its own.
    pub epilogue: Option<Arc<Routine>>,
}

impl LibraryRoutine {
    /// # Safety
    /// The operands hold the layouts of the call and the scratch that the routine was made for.
    unsafe fn queue(&self, stream: &impl Commands, operands: Operands<'_>) -> Result<()> {
        let Operands { inputs, outputs, scratch, .. } = operands;
        let result = self.epilogue.as_ref().map_or(&outputs[0], |it| &scratch[it.scratch().len()]);
        // SAFETY: the product has the call's layouts, and a call's output overlaps no input.
        unsafe { lock(&self.library).multiply(&self.product, [&inputs[0], &inputs[1], result]) }?;
        let Some(epilogue) = &self.epilogue else { return Ok(()) };
        let inputs = &[inputs, std::slice::from_ref(result)].concat();
        epilogue.queue(stream, Operands { inputs, ..operands })
    }
}
