//! How a model's weights can disagree with its settings. `settings` names where those are kept.

use std::fmt::Display;

/// No file has the tensor.
pub fn absent(name: &str, settings: &str) -> String {
    format!("its weights lack {name}, which {settings} calls for")
}

/// The tensor has another shape.
pub fn wrong_shape(name: &str, found: &[usize], settings: &str, wanted: &[usize]) -> String {
    format!("{name} is {found:?}, but {settings} calls for {wanted:?}")
}

/// The tensor does not hold floats that can be read.
pub fn wrong_type(name: &str, found: impl Display) -> String {
    format!("{name} is {found}, and must be F32, F16 or BF16")
}
