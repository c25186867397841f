//! A kernel written in OpenCL C, and compiled to SPIR-V by ocloc or clang.
//!
//! ```sh
//! ocloc compile -file examples/saxpy.cl -spv_only -device tgllp -output saxpy -output_no_suffix
//! cargo run --example opencl_kernel saxpy.spv
//! ```

use std::error::Error;

use zelith_runtime::{Arg, Commands, Context, Device, Grid};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: opencl_kernel saxpy.spv")?;
    println!("{:?}", saxpy(&std::fs::read(path)?)?);
    Ok(())
}

/// Computes `10 * [1, 2, 3] + 0.5`.
pub fn saxpy(spirv: &[u8]) -> Result<Vec<f32>, Box<dyn Error>> {
    let context = Context::new(&Device::preferred()?)?;
    let saxpy = context.module(spirv)?.kernel("saxpy")?;

    let stream = context.stream()?;
    let (x, y) = (stream.to_device(&[1.0f32, 2.0, 3.0])?, stream.to_device(&[0.5f32; 3])?);
    let args = [10.0f32.into(), Arg::read(&x), Arg::write(&y), 3u32.into()];
    // SAFETY: `saxpy` stays below the length that it is given, and writes only `y`.
    unsafe { stream.launch(&saxpy, Grid::linear(3, 64), &args) }?;
    Ok(stream.to_vec(&y)?)
}
