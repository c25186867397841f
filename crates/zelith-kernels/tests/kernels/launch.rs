//! Builds and launches a program's kernels. `zelith-costs` includes this file too.

use zelith_kernels::{Bindings, Program};
use zelith_runtime::{Arg, Commands, Context, DeviceBuffer, Grid, ModuleOptions, Result, Stream};

/// # Safety
/// The `bindings` must hold all that the program's kernels touch.
pub unsafe fn launch(
    context: &Context,
    stream: &Stream,
    program: &Program,
    bindings: Bindings<'_, DeviceBuffer<u8>>,
) -> Result<()> {
    for launch in &program.launches {
        let module = &launch.module;
        let options = ModuleOptions::default().flags(module.build_flags());
        let kernel = context.module_with(module.spirv(), &options)?.kernel(module.name())?;
        let grid = Grid::new(launch.groups, module.work_group().map(|len| len as u32));
        let arguments = bindings.bind(&launch.arguments, Arg::read, Arg::write);
        // SAFETY: the caller vouches for the buffers.
        unsafe { stream.launch(&kernel, grid, &arguments) }?;
    }
    Ok(())
}
