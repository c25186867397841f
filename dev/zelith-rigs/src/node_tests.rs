//! What is known of ONNX's node tests.

/// ONNX's codes of the real, integer and boolean types that NumPy has, as an argument for a script.
pub const NUMPY_TYPES: &str = "1 2 3 4 5 6 7 9 10 11 12 13";

/// Cases whose expected values carry more rounding than their own tolerances allow, and the
/// absolute error that is allowed in addition.
pub const NODE_TEST_ALLOWANCES: [(&str, f64); 3] = [
    // The exact 0.46919 lies between the expected 0.46948 and 0.46899, which `f16` steps give.
    ("test_attention_4d_causal_fp16_expanded", 1e-4),
    // These expect 1.9e-7 where the exact result is zero.
    ("test_dft_inverse", 1e-6),
    ("test_dft_inverse_opset19", 1e-6),
];
