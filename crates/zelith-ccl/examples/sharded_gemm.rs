//! A product `C = A · B` in which no rank holds all of `B`, sharded in two ways.
//!
//! ```sh
//! CCL_PLUGIN=ONECCL_LEGACY_CPU mpirun -n 4 target/release/examples/sharded_gemm
//! ```

use std::{error::Error, ops::Range, time::Duration};

use zelith::{DType, Device, Tensor, runtime};
use zelith_ccl::{Combine, Communicator};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const M: usize = 19;
const N: usize = 70;
const K: usize = 133;

fn a(row: usize, column: usize) -> f32 {
    ((row * K + column) as f32).sin()
}

fn b(row: usize, column: usize) -> f32 {
    ((row * N + column) as f32 * 0.7).cos()
}

/// Some rows and columns of a matrix, as a rank would read them from a file.
fn block(
    device: &Device,
    matrix: fn(usize, usize) -> f32,
    rows: Range<usize>,
    columns: Range<usize>,
) -> Result<Tensor> {
    let shape = [rows.len(), columns.len()];
    let row = |row| columns.clone().map(move |column| matrix(row, column));
    Ok(Tensor::from_slice(device, &shape, &rows.flat_map(row).collect::<Vec<_>>())?)
}

/// Multiplies on every rank, and fails unless each gets the whole product.
pub fn main() -> Result<()> {
    let mut world = Communicator::from_env(Duration::from_secs(300))?;
    let device = match runtime::devices() {
        Ok(gpus) => Device::gpu(world.local_rank().unwrap_or(0) % gpus.len())?,
        Err(_) => Device::cpu(),
    };
    let (rank, ranks) = (world.rank(), world.ranks());
    let share = |len: usize| len * rank / ranks..len * (rank + 1) / ranks;

    // Only rank 0 has A to begin with.
    let mut left = match rank {
        0 => block(&device, a, 0..M, 0..K)?,
        _ => Tensor::zeros(&device, DType::F32, &[M, K])?,
    };
    world.broadcast(&mut left, 0)?;

    // Some columns of B give the same columns of C.
    let columns = left.matmul(&block(&device, b, 0..K, share(N))?)?;
    let by_columns = world.all_gather(&columns, 1)?;

    // Some rows of B give a part of each sum.
    let partial = left.slice(1, share(K))?.matmul(&block(&device, b, share(K), 0..N)?)?;
    let by_depth = world.all_reduce(&partial, Combine::Sum)?;

    for (way, product) in [("columns", by_columns), ("depth", by_depth)] {
        let error = relative_error(&product.to_vec()?);
        println!("rank {rank} of {ranks}, on {}, by {way}: error {error:.0e}", device.name());
        if product.shape() != [M, N] || error.is_nan() || error > 1e-4 {
            return Err(format!("the product that was sharded by {way} is wrong").into());
        }
    }
    Ok(())
}

/// Against the whole product in `f64`.
fn relative_error(product: &[f32]) -> f64 {
    let (mut distance, mut length) = (0.0, 0.0);
    for (at, &got) in product.iter().enumerate() {
        let want: f64 = (0..K).map(|i| f64::from(a(at / N, i)) * f64::from(b(i, at % N))).sum();
        distance += (f64::from(got) - want).powi(2);
        length += want * want;
    }
    (distance / length).sqrt()
}
