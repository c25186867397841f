//! What an all-gather must give.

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
