//! The standard operators, in a file for each family. Each file starts with its rows of the table.

mod attention;
mod cast;
mod control;
mod convolution;
mod dequantized;
mod einsum;
mod elementwise;
mod exponential;
mod fourier;
mod generate;
mod heads;
mod host;
mod index;
mod integer;
mod linear_attention;
mod loss;
mod matrix;
mod microsoft;
mod normalize;
mod operands;
mod pool;
mod quantize;
mod quantized_products;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod row;
mod sample;
mod sequence;
mod shape;
mod signal;
mod window;
mod withdrawn;

use std::collections::HashMap;
use std::sync::LazyLock;

use self::row::Operator;
use crate::body::Signature;
use crate::node::Lowering;

const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    einsum::OPERATORS,
    cast::OPERATORS,
    elementwise::OPERATORS,
    exponential::OPERATORS,
    generate::OPERATORS,
    host::OPERATORS,
    index::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    normalize::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    quantized_products::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    sample::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    withdrawn::OPERATORS,
];

/// Every operator, with its domain.
static TABLE: LazyLock<Vec<(&str, &Operator)>> = LazyLock::new(|| {
    let standard = FAMILIES.iter().copied().flatten().map(|operator| ("", operator));
    let others = microsoft::FAMILIES.iter().copied().flatten();
    standard.chain(others.map(|operator| (microsoft::DOMAIN, operator))).collect()
});

/// The operator of this name. The standard domain is the empty one.
pub fn find(domain: &str, name: &str) -> Option<Signature> {
    static ROWS: LazyLock<HashMap<(&str, &str), usize>> = LazyLock::new(|| {
        let rows = TABLE.iter().enumerate();
        rows.map(|(row, &(domain, operator))| ((domain, operator.name), row)).collect()
    });
    let row = *ROWS.get(&(domain, name))?;
    let Operator { name, since, ref lowering } = *TABLE[row].1;
    let is_in = |family: &[Operator]| family.iter().any(|operator| operator.name == name);
    Some(Signature {
        name,
        row,
        since,
        is_on_host: is_in(host::OPERATORS),
        is_random: is_in(random::OPERATORS),
        runs_subgraphs: matches!(lowering, Lowering::Flow(_)),
    })
}

pub fn lowering(operator: Signature) -> &'static Lowering {
    &TABLE[operator.row].1.lowering
}
