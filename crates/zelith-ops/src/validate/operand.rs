//! Checks the inputs of an operand, and gives the dense one that they stand for.

use crate::error::{Result, require};
use crate::{Blocks, DType, Encoding, Indexing, Layout, MAX_ELEMENTS, OperandInputs};

/// `[batch.., k, n]`. `inputs` are those of the product.
pub(super) fn right_operand(right: &OperandInputs, inputs: &[Layout]) -> Result<Layout> {
    let (left, first) = (&inputs[0], &inputs[right.parts.start]);
    require!(right.operand.indexing != Indexing::Pages, "only keys and values can lie in pages");
    require!(
        left.rank() >= 2 && first.rank() >= 2,
        "cannot multiply {:?} by {:?}: one is not a matrix",
        left.shape,
        first.shape
    );
    let mut dense = expanded(right, inputs, first.rank() - 2, left.shape[left.rank() - 1])?;
    if let Some(index) = right.index.map(|input| &inputs[input]) {
        require!(
            matches!(dense.shape[..], [(1..), _, _])
                && index.rank() == 1
                && index.dtype == DType::I32,
            "experts are [experts, k, n], at least one, with an i32 for each matrix of the batch, \
             not {:?} with {} {:?}",
            dense.shape,
            index.dtype,
            index.shape
        );
        if let Some(counts) = right.counts.map(|input| &inputs[input]) {
            require!(
                counts.dtype == DType::I32 && counts.shape == index.shape,
                "the counts of rows are i32 {:?}, as the experts chosen are, not {} {:?}",
                index.shape,
                counts.dtype,
                counts.shape
            );
        }
        dense.shape[0] = index.shape[0];
    }
    Ok(dense)
}

/// `[batch, heads, tokens, size]`, with the size of the last axis of `like`.
pub(super) fn keys_or_values(
    operand: &OperandInputs,
    inputs: &[Layout],
    like: &Layout,
) -> Result<Layout> {
    let first = &inputs[operand.parts.start];
    require!(
        operand.operand.encoding != Encoding::Sparse
            && matches!(operand.operand.indexing, Indexing::None | Indexing::Pages),
        "only weights can be sparse or chosen by expert, not keys or values"
    );
    require!(
        first.rank() == 4 && like.rank() == 4,
        "attention takes [batch, heads, tokens, size], not {:?} and {:?}",
        like.shape,
        first.shape
    );
    let mut dense = expanded(operand, inputs, 3, like.shape[3])?;
    if let Some(table) = operand.index.map(|input| &inputs[input]) {
        require!(
            matches!(dense.shape[..], [(1..), _, (1..), _])
                && table.rank() == 2
                && table.dtype == DType::I32,
            "pages are [pages, heads, tokens, size], not empty, with a table of i32 \
             [batch, slots], not {:?} with {} {:?}",
            dense.shape,
            table.dtype,
            table.shape
        );
        let tokens = operand.tokens(inputs);
        require!(tokens <= MAX_ELEMENTS, "a sequence of {tokens} tokens is too long to index");
        (dense.shape[0], dense.shape[2]) = (table.shape[0], tokens);
    }
    Ok(dense)
}

/// Refuses an input of any other type or shape. `name` is a plural.
pub(super) fn check_exactly(name: &str, found: &Layout, dtype: DType, shape: &[usize]) -> Result {
    require!(
        found.dtype == dtype && found.shape == shape,
        "{name} are {dtype} {shape:?}, not {} {:?}",
        found.dtype,
        found.shape
    );
    Ok(())
}

/// The type and shape of the stored matrices, whose packed `axis` should be `len` long.
fn expanded(operand: &OperandInputs, inputs: &[Layout], axis: usize, len: usize) -> Result<Layout> {
    let (encoding, layouts) = (operand.operand.encoding, &inputs[operand.parts.clone()]);
    if encoding == Encoding::Dense {
        return Ok(layouts[0].clone());
    }
    let (dtype, mut shape) = (inputs[0].dtype, layouts[0].shape.clone());
    shape[axis] = len;
    encoding.check_parts(dtype, &shape, axis, layouts.iter().map(|it| (it.dtype, &*it.shape)))?;
    Ok(Layout::contiguous(dtype, &shape))
}

impl Encoding {
    /// Checks that parts of the `found` types and shapes store matrices of `shape`, packed along
    /// `axis`, that go with activations of `dtype`.
    #[doc(hidden)]
    pub fn check_parts<'a>(
        self,
        dtype: DType,
        shape: &[usize],
        axis: usize,
        found: impl IntoIterator<Item = (DType, &'a [usize])>,
    ) -> Result {
        let len = shape[axis];
        let name = match self {
            Self::Dense => "dense",
            Self::Sparse => "sparse",
            Self::Blocks(Blocks { format, group }) => {
                require!(
                    group > 0
                        && group.is_multiple_of(format.least_group)
                        && len.is_multiple_of(group),
                    "a group must be a multiple of {} that divides k = {len}, not {group}",
                    format.least_group
                );
                format.name
            }
        };
        let block_len = self.block_len();
        require!(dtype.is_float(), "{name} operands need float activations, not {dtype}");
        require!(
            len.is_multiple_of(block_len),
            "{name} operands need a multiple of {block_len} for k, not {len}"
        );
        let mut shape = shape.to_vec();
        for (part, (found_type, found_shape)) in self.parts().iter().zip(found) {
            shape[axis] = len.div_ceil(part.span);
            let wanted = part.content.dtype(dtype, found_type);
            require!(
                found_type == wanted && found_shape == shape,
                "{name} operands for k = {len} need {wanted} {shape:?}, not {found_type} {found_shape:?}"
            );
        }
        Ok(())
    }
}
