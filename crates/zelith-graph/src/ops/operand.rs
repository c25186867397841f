//! Weights, keys and values that are compressed, or are reached through an index.

use zelith_cpu::{Array, try_reserve};
use zelith_ops::{Blocks, DType, Encoding, Expr, Format, Gemm, Indexing, Op};

use super::matrix::product_type;
use crate::error::{invalid, require};
use crate::{Graph, Result, Value};

/// A way to store numbers as codes of a few bits, of which each group shares a scale and perhaps
/// an offset.
///
/// Numbers `[.., k]` are stored in parts: planes of codes `[.., k · bits / 8]` as `u8`, with the
/// earliest code in a byte's lowest bits, and then tables `[.., k / group]` of floats up to `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockFormat(Blocks);

impl BlockFormat {
    /// GGUF's `Q5_1`: `code · scale + minimum`, in groups of 32. The parts are the codes' low four
    /// bits, their fifth bits, the scales and the minima.
    pub const Q5_1: Self = Self(Blocks { format: &Format::Q5_1, group: 32 });

    /// `(code - 8) · scale`. The parts are the codes and the scales. `group` is a multiple of 32.
    pub const fn int4(group: usize) -> Self {
        Self(Blocks { format: &Format::INT4, group })
    }

    /// `(code - 128) · scale`, and otherwise as [`BlockFormat::int4`].
    pub const fn int8(group: usize) -> Self {
        Self(Blocks { format: &Format::INT8, group })
    }

    /// `code · scale + minimum`, for codes of 2, 4 or 8 bits. The parts are the codes, the scales
    /// and the minima. `group` is a multiple of 16.
    pub fn with_minima(bits: usize, group: usize) -> Result<Self> {
        let format = match bits {
            2 => &Format::UINT2,
            4 => &Format::UINT4,
            8 => &Format::UINT8,
            _ => return Err(invalid!("codes with minima have 2, 4 or 8 bits, not {bits}")),
        };
        Ok(Self(Blocks { format, group }))
    }

    /// Turns the blocks of a GGUF tensor, whose numbers have `shape`, into the format's parts.
    pub fn repack(self, bytes: &[u8], shape: &[usize]) -> Result<Vec<Array>> {
        let (encoding, format) = (Encoding::Blocks(self.0), self.0.format);
        let (name, block_len) = (format.name, encoding.block_len());
        let Some(file) = format.file else {
            return Err(invalid!("{name} has no blocks to repack: give its parts as they are"));
        };
        let Some((&k, rows)) = shape.split_last().filter(|(k, _)| k.is_multiple_of(block_len))
        else {
            return Err(invalid!("{name} needs rows of a multiple of {block_len}, not {shape:?}"));
        };
        let blocks = rows.iter().fold(k / block_len, |count, &len| count.saturating_mul(len));
        let wanted = blocks.saturating_mul(file.bytes);
        require!(
            bytes.len() == wanted,
            "{name} of shape {shape:?} takes {wanted} bytes, not {}",
            bytes.len()
        );

        let parts = encoding.parts();
        let dtypes: Vec<DType> =
            parts.iter().map(|part| part.content.dtype(DType::F16, DType::F16)).collect();
        let mut stored = vec![Vec::new(); parts.len()];
        for ((stored, part), dtype) in stored.iter_mut().zip(&parts).zip(&dtypes) {
            try_reserve(stored, blocks * (block_len / part.span) * dtype.size())?;
        }
        for block in bytes.chunks_exact(file.bytes) {
            (file.repack)(block, &mut stored);
        }
        let mut arrays = Vec::new();
        for ((stored, part), dtype) in stored.into_iter().zip(parts).zip(dtypes) {
            arrays.push(Array::from_bytes(dtype, &[rows, &[k / part.span]].concat(), stored)?);
        }
        Ok(arrays)
    }
}

/// The weights of [`Graph::linear_with`], or the keys or values of [`Graph::attention_with`].
///
/// An operand is compressed along its last axis, and is never expanded in memory. The operation
/// that takes it checks its types and shapes. A negative index counts from the end. One out of
/// range fails the run, and reads nothing outside its buffer.
///
/// ```
/// use zelith_graph::{BlockFormat, DType, Graph, Operand};
///
/// // Eight experts of 64 outputs and 256 inputs, as a GGUF file holds them.
/// let file = vec![0; 8 * 64 * 256 / 32 * 24];
/// let g = Graph::new();
/// let parts = BlockFormat::Q5_1.repack(&file, &[8, 64, 256])?;
/// let parts = parts.into_iter().map(|part| g.constant(part)).collect::<Result<Vec<_>, _>>()?;
///
/// let x = g.input("x", DType::F16, &[2, 1, 256])?;
/// let chosen = g.input("chosen", DType::I32, &[2])?;
/// let y = g.linear_with(&x, &Operand::blocks(BlockFormat::Q5_1, &parts).by_expert(&chosen))?;
/// assert_eq!(y.shape(), [2, 1, 64]);
/// # Ok::<(), zelith_graph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Operand {
    pub(super) form: zelith_ops::Operand,
    parts: Vec<Value>,
    index: Option<Value>,
}

impl Operand {
    /// Plain numbers.
    pub fn dense(values: &Value) -> Self {
        Self::new(Encoding::Dense, vec![values.clone()])
    }

    /// Weights of which two in every four are zero: the kept values `[.., k / 2]` and their places
    /// `[.., ⌈k / 8⌉]`. These are the transposes of what [`Graph::sparse_matmul`] takes.
    pub fn sparse(values: &Value, places: &Value) -> Self {
        Self::new(Encoding::Sparse, vec![values.clone(), places.clone()])
    }

    /// Numbers in a block format, given as its parts.
    pub fn blocks(format: BlockFormat, parts: &[Value]) -> Self {
        Self::new(Encoding::Blocks(format.0), parts.to_vec())
    }

    /// Makes it a pool of weights `[experts, n, k]`. The integers `chosen` have the leading axes
    /// of the activations `[.., m, k]`, and name the expert of each of their matrices.
    pub fn by_expert(self, chosen: &Value) -> Self {
        self.indexed(Indexing::Expert, chosen)
    }

    /// Makes it a pool of keys or values `[pages, heads, tokens of a page, size]`. The integers
    /// `table`, `[batch, slots]`, list each sequence's pages in order.
    ///
    /// Every slot must name a page. A mask hides the tokens that are not in use, whose values must
    /// still be finite.
    pub fn by_page(self, table: &Value) -> Self {
        self.indexed(Indexing::Pages, table)
    }

    fn new(encoding: Encoding, parts: Vec<Value>) -> Self {
        Self { form: zelith_ops::Operand::new(encoding), parts, index: None }
    }

    fn indexed(mut self, indexing: Indexing, index: &Value) -> Self {
        (self.form.indexing, self.index) = (indexing, Some(index.clone()));
        self
    }

    /// The shape of the numbers that its parts stand for.
    pub(super) fn stored_shape(&self) -> Result<Vec<usize>> {
        let wanted = self.form.encoding.parts();
        require!(
            self.parts.len() == wanted.len(),
            "an operand in this format has {} parts, not {}",
            wanted.len(),
            self.parts.len()
        );
        let mut shape = self.parts[0].shape().to_vec();
        if let Some(last) = shape.last_mut() {
            *last *= wanted[0].span;
        }
        Ok(shape)
    }

    /// How many tokens each sequence has, where a page or the whole holds `stored` of them.
    pub(super) fn tokens(&self, stored: usize) -> usize {
        let slots = self.index.as_ref().and_then(|table| table.shape().last());
        stored.saturating_mul(slots.copied().unwrap_or(1))
    }
}

impl Graph {
    /// `x · weightsᵀ`, for `x` of `[.., k]` and weights `[n, k]`, or a pool of experts.
    pub fn linear_with(&self, x: &Value, weights: &Operand) -> Result<Value> {
        let shape = weights.stored_shape()?;
        let mut right = Vec::new();
        for part in &weights.parts {
            right.push(self.transpose(part, -1, -2)?);
        }
        let (n, chosen) = match (weights.form.indexing, &shape[..], &weights.index) {
            (Indexing::None, &[n, _], _) => {
                let right: Vec<&Value> = right.iter().collect();
                return self.product_by_matrix(weights.form.encoding, x, &right, n);
            }
            (Indexing::Expert, &[_, n, _], Some(chosen)) => (n, chosen),
            _ => {
                return Err(invalid!(
                    "weights are a matrix, or [experts, n, k] by expert, not {shape:?}{}",
                    if weights.form.indexing == Indexing::Pages { " by page" } else { "" }
                ));
            }
        };
        let Some(&[m, k]) = x.shape().strip_prefix(chosen.shape()) else {
            return Err(invalid!(
                "{:?} needs an expert for each of its matrices, not {:?}",
                x.shape(),
                chosen.shape()
            ));
        };
        let batch = chosen.elements();
        let flat = self.reshape(x, &[batch, m, k])?;
        right.push(self.checked_indices(&self.reshape(chosen, &[batch])?, shape[0])?);
        let mut gemm = Gemm::new(Expr::default());
        gemm.right = weights.form;
        let inputs: Vec<&Value> = [&flat].into_iter().chain(&right).collect();
        let node = self.node(Op::Gemm(gemm), &inputs, None)?;
        let product = self.add_one(node, product_type(x.dtype()), &[batch, m, n])?;
        self.reshape(&product, &[chosen.shape(), &[m, n]].concat())
    }

    /// The inputs that keys or values give to an attention.
    pub(super) fn inputs_of(&self, operand: &Operand) -> Result<Vec<Value>> {
        let mut inputs = operand.parts.clone();
        if let Some(table) = &operand.index {
            inputs.push(self.checked_indices(table, operand.stored_shape()?[0])?);
        }
        Ok(inputs)
    }

    /// Products and attention only clamp their indices, so a bad one is reported here.
    fn checked_indices(&self, indices: &Value, len: usize) -> Result<Value> {
        self.map(DType::I32, indices.shape(), |at| at.read(indices).checked_index(len))
    }
}
