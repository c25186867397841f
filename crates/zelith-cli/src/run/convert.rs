//! NumPy's default types are seldom a model's, so harmless differences are made up here.
//!
//! A float for an integer, or the reverse, is an error. Outputs of bf16 or 8-bit floats, which
//! NumPy lacks, are saved as float32.

use anyhow::{Result, bail, ensure};
use zelith::{Array, DType};

use crate::console;

/// Converts floats to other floats and integers to other integers, with a note, if every value fits.
pub fn to_input_type(name: &str, array: &Array, wanted: DType) -> Result<Array> {
    let found = array.dtype();
    if found == wanted {
        return Ok(array.clone());
    }
    let mismatch = format!("input `{name}` is {found}, but the model takes {wanted}");
    ensure!(found.is_float() == wanted.is_float(), "{mismatch}: convert it with `astype`");
    let converted = array.cast(wanted)?;
    // An `f64` shows the sign of a 64-bit integer, and every bit of all that are narrower.
    let survives =
        if wanted.is_float() { is_only_rounded } else { |before, after| before == after };
    let pairs = array.to_f64_vec().into_iter().zip(converted.to_f64_vec());
    if let Some((index, (value, _))) = pairs.enumerate().find(|&(_, (a, b))| !survives(a, b)) {
        bail!("{mismatch}, which cannot hold {value:?} (element {index})");
    }
    console::note(format_args!("input `{name}` was converted from {found} to {wanted}"));
    Ok(converted)
}

/// Tells rounding, even to the coarsest float, from overflow and saturation.
fn is_only_rounded(before: f64, after: f64) -> bool {
    let close = before.is_finite() && (before - after).abs() <= before.abs().max(1.0) / 8.0;
    close || before == after || (before.is_nan() && after.is_nan())
}
