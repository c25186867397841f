//! Common divisors, which put strides and ratios in lowest terms.

/// By Euclid's algorithm. It is zero only if both are.
pub fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
