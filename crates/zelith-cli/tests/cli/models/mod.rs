//! The models that the tests of several commands run.

mod encoders;
mod language;

pub use encoders::{
    SMALL_TEXT, TEXTS, TINY_ENCODER, assert_is_small_vector, check, with_minilm, with_small_encoder,
};
pub use language::{TINY_REFERENCE, TINY_TENSORS, text_of, with_smollm2, with_tiny};

/// Writes `m.onnx`, which is one matmul, and its input `x.npy`.
pub const PRODUCT: &str = "np.save('x', np.ones((32, 32), 'f4'))
model('m.onnx', 'g (float[32, 32] x) => (float[32, 32] y) { y = MatMul(x, x) }')";

/// The same for a softmax, of any number of rows.
pub const SOFTMAX: &str = "np.save('x', np.ones((4, 2), 'f4'))
model('m.onnx', 'g (float[n, 2] x) => (float[n, 2] y) { y = Softmax(x) }')";
