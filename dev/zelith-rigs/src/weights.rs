//! Damaging a model on purpose.

use std::fs;
use std::path::Path;

use safetensors::SafeTensors;

/// Sets element `index` of a `tensor` in a safetensors `file`. `value` is the bytes of one element.
///
/// # Panics
/// If there is no such element.
pub fn overwrite_weight(file: &Path, tensor: &str, index: usize, value: &[u8]) {
    let mut bytes = fs::read(file).expect("the file can be read");
    let (header, tensors) = SafeTensors::read_metadata(&bytes).expect("it holds safetensors");
    let (start, end) = tensors.info(tensor).expect("it has the tensor").data_offsets;
    let elements = &mut bytes[size_of::<u64>() + header..][start..end];
    elements[index * value.len()..][..value.len()].copy_from_slice(value);
    fs::write(file, bytes).expect("the file can be written");
}
