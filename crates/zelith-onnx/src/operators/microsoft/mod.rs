//! The operators of the domain `com.microsoft`, which onnxruntime's optimisers and quantizers write.
//!
//! Where their descriptions leave a choice, they do as onnxruntime does on the CPU.

mod attention;
mod bitsandbytes;
mod blocks;
mod decoder;
mod gelu;
mod normalize;
mod products;
mod rotary;
mod scores;

use super::recurrent;
use super::row::Operator;

pub const DOMAIN: &str = "com.microsoft";

pub const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    bitsandbytes::OPERATORS,
    blocks::OPERATORS,
    decoder::OPERATORS,
    gelu::OPERATORS,
    normalize::OPERATORS,
    products::OPERATORS,
    recurrent::MICROSOFT_OPERATORS,
    rotary::OPERATORS,
];
