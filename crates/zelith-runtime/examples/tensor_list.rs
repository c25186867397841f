//! One launch over a thousand tensors, far more than a kernel has arguments, by indirect access.

use std::error::Error;

use zelith_ir::Target;
use zelith_runtime::{Arg, Commands, Context, Device, Grid, Result};

const TENSORS: u32 = 1000;
const GROUP: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    println!("{:?}", halve_all()?);
    Ok(())
}

/// Halves each tensor, and returns the last but one.
pub fn halve_all() -> Result<Vec<f32>, Box<dyn Error>> {
    let context = Context::new(&Device::preferred()?)?;
    let target = Target::for_ip_version(context.device().info().ip_version.map_or(0, |ip| ip.0));

    // Each work-group halves one tensor.
    let k = zelith_ir::Kernel::new("halve", &target, [GROUP, 1, 1], 32);
    let (addresses, lengths) = (k.input::<u64>(), k.input::<i32>());
    let tensor = k.pointer_at::<f32>(addresses.at(k.group_id(0)).load());
    k.for_range(k.local_id(0), lengths.at(k.group_id(0)).load(), GROUP as i32, |i| {
        tensor.at(i).store(tensor.at(i).load() * 0.5);
    });
    let halve = context.module(k.finish()?.spirv())?.kernel("halve")?;

    let stream = context.stream()?;
    let lengths: Vec<u32> = (0..TENSORS).map(|index| 1 + index % 3).collect();
    let upload = |(index, &len)| stream.to_device(&vec![index as f32; len as usize]);
    let tensors = lengths.iter().enumerate().map(upload).collect::<Result<Vec<_>>>()?;
    let (table, lengths) = (stream.table(&tensors)?, stream.to_device(&lengths)?);

    let grid = Grid::new([TENSORS, 1, 1], [GROUP as u32, 1, 1]);
    // SAFETY: each work-group reads its own address and length, and stays within that tensor.
    unsafe { stream.launch(&halve, grid, &[(&table).into(), Arg::read(&lengths)]) }?;
    Ok(stream.to_vec(&tensors[998])?)
}
