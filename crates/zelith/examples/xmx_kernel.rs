//! A matrix product of your own on the matrix engines, between two of the library's operations.

use std::error::Error;

use zelith::ir::{Kernel, MatrixFormat, Order};
use zelith::{DType, Device, Tensor, f16};

const SIDE: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::gpu(0)?;
    let values: Vec<f32> = (0..SIDE * SIDE).map(|i| (i % 7) as f32 - 3.0).collect();
    println!("{:?} on {}", &rectified_square(&device, &values)?[..8], device.name());
    Ok(())
}

/// `relu(x · x)`, for a square matrix of 64 rows.
pub fn rectified_square(device: &Device, values: &[f32]) -> Result<Vec<f32>, Box<dyn Error>> {
    let target = device.target().ok_or("this needs a GPU")?;
    let tile = target.cooperative_matrix.ok_or("this GPU has no matrix engines")?;
    let (lanes, side) = (target.matrix_subgroup_size(), SIDE as i32);

    // Each work-group is one sub-group, and sums one tile of the result.
    let k = Kernel::new("square", target, [lanes, 1, 1], lanes);
    let (x, y) = (k.input::<f16>(), k.output::<f32>());
    let (row, column) = (k.group_id(1) * tile.m as i32, k.group_id(0) * tile.n as i32);
    let format = MatrixFormat::F16;
    let sums = k.accumulator(format);
    k.for_range(0, side, k.cooperative_depth(format) as i32, |depth| {
        let left = x.at(row * side + depth).load_left(format, Order::RowMajor, side);
        let right = x.at(depth * side + column).load_right(format, Order::RowMajor, side);
        sums.add_product(left, right);
    });
    sums.store(y.at(row * side + column), side);
    let square = device.build(&k.finish()?)?;

    let x = Tensor::from_slice(device, &[SIDE, SIDE], values)?.cast(DType::F16)?;
    let mut y = Tensor::zeros(device, DType::F32, &[SIDE, SIDE])?;
    let tiles = [SIDE / tile.n, SIDE / tile.m, 1];
    // SAFETY: the tiles cover both matrices exactly, and only `y` is written.
    unsafe { square.launch(tiles, &[x.as_arg()?, y.as_arg_mut()?]) }?;
    Ok(y.relu()?.to_vec()?)
}
