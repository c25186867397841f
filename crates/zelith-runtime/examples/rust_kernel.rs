//! A kernel written in Rust with `zelith-ir`, and tuned by a specialization constant.

use std::error::Error;

use zelith_ir::Target;
use zelith_runtime::{Arg, Commands, Context, Device, Grid, ModuleOptions};

const DEGREE: u32 = 0;

fn main() -> Result<(), Box<dyn Error>> {
    println!("{:?}", cubes()?);
    Ok(())
}

/// Cubes 1, 2 and 3.
pub fn cubes() -> Result<Vec<f32>, Box<dyn Error>> {
    let context = Context::new(&Device::preferred()?)?;
    let target = Target::for_ip_version(context.device().info().ip_version.map_or(0, |ip| ip.0));

    // Raises each value to a power that is fixed when the module is built, so the loop unrolls.
    let k = zelith_ir::Kernel::new("power", &target, [64, 1, 1], 32);
    let (values, len) = (k.output::<f32>(), k.argument::<i32>());
    let (degree, i) = (k.specialization_constant(DEGREE, 1), k.global_id(0));
    k.when(i.less(len), || {
        let (base, power) = (values.at(i).load(), k.variable(k.constant(1.0f32)));
        k.for_range(0, degree, 1, |_| power.update(|power| power * base));
        values.at(i).store(power.get());
    });
    let source = k.finish()?;

    let options = ModuleOptions::default().flags(source.build_flags()).constant(DEGREE, 3);
    let cube = context.module_with(source.spirv(), &options)?.kernel(source.name())?;
    let stream = context.stream()?;
    let values = stream.to_device(&[1.0f32, 2.0, 3.0])?;
    // SAFETY: the kernel stays below the length that it is given.
    unsafe { stream.launch(&cube, Grid::linear(3, 64), &[Arg::write(&values), 3.into()]) }?;
    Ok(stream.to_vec(&values)?)
}
