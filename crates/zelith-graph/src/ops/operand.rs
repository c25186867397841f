//! Weights, keys and values that are compressed, or are reached through an index.

use zelith_ops::{DType, Encoding, Expr, Gemm, Indexing, Op, Others};

use super::block_format::{BlockFormat, BlockMatrix};
use super::matrix::product_type;
use crate::error::{invalid, require};
use crate::{Graph, Result, Value};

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
    counts: Option<Value>,
    quantized_activations: bool,
    checks_index: bool,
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

    /// As [`Operand::by_expert`], for `i32` that the graph itself has chosen. They are only clamped,
    /// which spares the launch that would check them.
    #[doc(hidden)]
    pub fn by_valid_expert(self, chosen: &Value) -> Self {
        Self { checks_index: false, ..self.by_expert(chosen) }
    }

    /// With [`Operand::by_expert`], says how many rows of each matrix of activations are in use.
    ///
    /// `counts` are `i32` with the shape of `chosen`. The other rows need cost nothing, and their
    /// results are unspecified: they may be anything, NaN included.
    #[doc(hidden)]
    pub fn with_rows(mut self, counts: &Value) -> Self {
        self.counts = Some(counts.clone());
        self
    }

    /// Lets a product with weights in a block format round its activations to 8 bits in groups, as
    /// llama.cpp does, where that is faster. It adds an error of about 0.5% to the results.
    pub fn allow_quantized_activations(mut self) -> Self {
        self.quantized_activations = true;
        self
    }

    /// Makes it a pool of keys or values `[pages, heads, tokens of a page, size]`. The integers
    /// `table`, `[batch, slots]`, list each sequence's pages in order.
    ///
    /// Every slot must name a page. Tokens past a sequence's
    /// [length](crate::AttentionOptions::lengths) may hold anything, but the values of those that
    /// only a mask hides must be finite. Pages of a multiple of 64 tokens are the fastest.
    pub fn by_page(self, table: &Value) -> Self {
        self.indexed(Indexing::Pages, table)
    }

    fn new(encoding: Encoding, parts: Vec<Value>) -> Self {
        let form = zelith_ops::Operand::new(encoding);
        Self {
            form,
            parts,
            index: None,
            counts: None,
            quantized_activations: false,
            checks_index: true,
        }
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
        require!(
            self.counts.is_none() || self.form.indexing == Indexing::Expert,
            "only weights that are chosen by expert can have counts of rows"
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
        let mut gemm = Gemm::new(Expr::default());
        (gemm.right, gemm.quantized_activations) = (weights.form, weights.quantized_activations);
        let (n, chosen) = match (weights.form.indexing, &shape[..], &weights.index) {
            (Indexing::None, &[n, _], _) => {
                let right: Vec<&Value> = right.iter().collect();
                return self.product_as(gemm, x, &right, n);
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
        let index = self.reshape(chosen, &[batch])?;
        right.push(match weights.checks_index {
            true => self.checked_indices(&index, shape[0])?,
            false => index,
        });
        if let Some(counts) = &weights.counts {
            require!(
                counts.shape() == chosen.shape(),
                "the counts of rows need the shape of the experts chosen, {:?}, not {:?}",
                chosen.shape(),
                counts.shape()
            );
            right.push(self.reshape(counts, &[batch])?);
            gemm.right.indexing = Indexing::CountedExpert;
        }
        let inputs: Vec<&Value> = [&flat].into_iter().chain(&right).collect();
        let node = self.node(Op::Gemm(gemm), &inputs, None)?;
        let product = self.add_one(node, product_type(x.dtype()), &[batch, m, n])?;
        self.reshape(&product, &[chosen.shape(), &[m, n]].concat())
    }

    /// As [`Graph::linear_with`] for several matrices, whose results lie side by side. Their formats
    /// may differ. For a few rows, a GPU takes one launch.
    #[doc(hidden)]
    pub fn linear_stacked(&self, x: &Value, weights: &[Operand]) -> Result<Value> {
        let (first, others) = match weights {
            [] => return Err(invalid!("a stacked product needs weights")),
            [only] => return self.linear_with(x, only),
            [first, others @ ..] => (first, others),
        };
        let (mut right, mut columns) = (Vec::new(), 0);
        for operand in weights {
            let shape = operand.stored_shape()?;
            let (&[n @ (1..), _], Indexing::None) = (&shape[..], operand.form.indexing) else {
                return Err(invalid!("stacked weights are matrices with rows, not {shape:?}"));
            };
            columns += n;
            for part in &operand.parts {
                right.push(self.transpose(part, -1, -2)?);
            }
        }
        let mut gemm = Gemm::new(Expr::default());
        gemm.right = first.form;
        gemm.quantized_activations = weights.iter().all(|it| it.quantized_activations);
        gemm.fusion.others = Others::Stacked(others.iter().map(|it| it.form).collect());
        self.product_as(gemm, x, &Vec::from_iter(&right), columns)
    }

    /// The rows of a matrix `[n, k]` that the integers `indices` name, as `f32` `[indices.., k]`.
    /// This looks up embeddings. The matrix is dense or in a block format.
    pub fn gather_rows(&self, matrix: &Operand, indices: &Value) -> Result<Value> {
        let shape = matrix.stored_shape()?;
        let (&[n @ (1..), k], Indexing::None) = (&shape[..], matrix.form.indexing) else {
            return Err(invalid!("rows come from one matrix that has some, not from {shape:?}"));
        };
        let blocks = match matrix.form.encoding {
            Encoding::Dense => None,
            Encoding::Blocks(blocks) => {
                Some(BlockMatrix::new(self, blocks, &matrix.parts, [n, k])?)
            }
            Encoding::Sparse => return Err(invalid!("cannot gather the rows of a sparse matrix")),
        };
        let rows = self.reshape(indices, &[indices.shape(), &[1]].concat())?;
        self.map(DType::F32, &[indices.shape(), &[k]].concat(), |at| {
            let (row, column) = (at.read(&rows).checked_index(n), at.position(indices.rank()));
            match &blocks {
                Some(blocks) => blocks.element(at, row, column),
                None => at.lookup(&matrix.parts[0], &[row, column]).cast(DType::F32),
            }
        })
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
