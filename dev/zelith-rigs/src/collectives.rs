//! What the collectives must give.

use zelith_ops::Combine;

/// The values of `parts`, combined element by element.
///
/// # Panics
///
/// If there are no parts.
pub fn combined(parts: impl Iterator<Item = Vec<f64>>, combine: Combine) -> Vec<f64> {
    let step = match combine {
        Combine::Sum => |a, b| a + b,
        Combine::Product => |a, b| a * b,
        Combine::Max => f64::max,
        Combine::Min => f64::min,
        _ => panic!("{combine:?} has no reference"),
    };
    let merge = |a: Vec<f64>, b: Vec<f64>| a.iter().zip(b).map(|(&a, b)| step(a, b)).collect();
    parts.reduce(merge).expect("there is a part")
}

/// The bytes of `parts`, each of so many `rows`, set side by side.
pub fn side_by_side<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone, rows: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for row in 0..rows {
        for part in parts.clone() {
            bytes.extend_from_slice(&part[row * part.len() / rows..][..part.len() / rows]);
        }
    }
    bytes
}
