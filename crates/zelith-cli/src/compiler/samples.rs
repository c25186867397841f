//! Small kernels that use each risky extension as the real ones do. They are built, and never run.

use anyhow::{Result, bail};
use zelith_ir::{Block, Element, Family, Kernel, MatrixFormat, Module, Order, f16};
use zelith_runtime::{Device, ModuleOptions};

/// A kernel that uses `extension`, and the options that admit it whatever earlier trials found.
pub fn using(extension: &str, device: &Device) -> Result<(Module, ModuleOptions)> {
    let target = zelith::design_target(device)?;
    let lanes = target.matrix_subgroup_size();
    let k = Kernel::new("sample", &target, [lanes, 1, 1], lanes);
    let mut options = ModuleOptions::default().assume_extension(extension);
    match extension {
        "SPV_KHR_cooperative_matrix" => {
            cooperative_product::<f16>(&k, MatrixFormat::F16);
            cooperative_product::<u16>(&k, MatrixFormat::BF16);
            options = options.assume_extension("SPV_INTEL_joint_matrix");
        }
        "SPV_INTEL_subgroup_matrix_multiply_accumulate" => multiply_accumulate(&k),
        "SPV_INTEL_2d_block_io" => block_transfers(&k),
        _ => bail!("no sample kernel uses {extension}"),
    }
    Ok((k.finish()?, options))
}

fn cooperative_product<T: zelith_ir::Static>(k: &Kernel, format: MatrixFormat) {
    const PITCH: i32 = 32;
    let order = if k.target().family == Family::Nvidia { Order::RowMajor } else { Order::Packed };
    let left = k.input::<T>().load_left(format, Order::RowMajor, PITCH);
    let right = k.input::<T>().load_right(format, order, PITCH);
    let sums = k.accumulator(format);
    sums.add_product(left, right);
    sums.store(k.output::<f32>(), PITCH);
}

/// Eight rows of 32 bytes, times a column of 32 bytes in each lane.
fn multiply_accumulate(k: &Kernel) {
    let words = k.input::<u32>().at(k.lane() * 8);
    let (left, right) = (words.load_vector(64 / k.subgroup_size()), words.load_vector(8));
    let sums = k.output::<f32>().at(k.lane() * 8);
    sums.store(k.multiply_accumulate([MatrixFormat::F16; 2], left, right, sums.load_vector(8)));
}

fn block_transfers(k: &Kernel) {
    const SIDE: i32 = 64;
    let halves = k.input::<u16>().surface(SIDE, SIDE, SIDE);
    let words = k.output::<u32>().surface(SIDE, SIDE, SIDE);
    let (block, row) =
        (Block { width: 16, height: 16, count: 1 }, |row| [row, 0].map(|at: i32| k.constant(at)));
    halves.prefetch(block, row(0));
    words.store(halves.load(block, row(0))[0].cast_to(Element::U32), row(0));
    words.store(halves.load_packed(block, row(0))[0], row(8));
    words.store(words.load_transposed(row(32)), row(16));
}
