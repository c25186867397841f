//! The matrix product, and what it can take on besides its epilogue.

use crate::{Expr, Normalization, Operand, OperandInputs};

/// `[batch.., m, k]` times `[batch.., k, n]` into `[batch.., m, n]`.
///
/// The operands are floats of one type, or any two of `i8` and `u8`. Sums have the type
/// [`DType::accumulated_as`](crate::DType::accumulated_as).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Gemm {
    /// What is stored: scaling, bias, activation and residual go here.
    pub epilogue: Expr,
    /// How the right operand is stored. Its inputs follow the left operand.
    pub right: Operand,
    /// Whether `f32` operands may be cut to 10 bits of mantissa, where that is faster.
    pub tf32: bool,
    /// Whether the left operand may be quantized to 8 bits in groups along `k`, where the right one
    /// is in a block format and that is faster.
    pub quantized_activations: bool,
    /// A norm before it, and more right operands.
    pub fusion: Fusion,
}

/// The additions to a [`Gemm`]. Its left operand is then a float of at most 32 bits.
///
/// With them a language model's layer needs few launches for one token.
/// [`Call::stages`](crate::Call::stages) defines each form by plain calls.
///
/// The inputs of further weights follow those of the right operand, and the norm's scales come last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fusion {
    /// More right operands for the same left one.
    pub others: Others,
    /// An RMS norm of each row of the left operand, which is then multiplied by scales `[k]`. The
    /// result is not rounded, so dense weights may be floats of another type.
    pub norm: Option<Normalization>,
}

/// Right operands besides a product's own. Each has an encoding of its own, but none is sparse.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Others {
    /// There are none.
    #[default]
    None,
    /// Their columns follow those of the right operand, as a layer's keys and values do its queries.
    Stacked(Vec<Operand>),
    /// It has the right operand's shape, and the epilogue reads its sums as
    /// [`Term::Gate`](crate::Term::Gate).
    Gate(Operand),
}

impl Gemm {
    /// A product of dense operands.
    pub fn new(epilogue: Expr) -> Self {
        let (right, fusion) = (Operand::DENSE, Fusion::default());
        Self { epilogue, right, tf32: false, quantized_activations: false, fusion }
    }

    /// The inputs of the right operand.
    pub fn right_inputs(&self) -> OperandInputs {
        self.right.inputs_from(1)
    }

    /// Whether it is more than one product with an epilogue.
    pub fn is_fused(&self) -> bool {
        self.fusion != Fusion::default()
    }

    /// The inputs of the right operand, and then those of each other one.
    pub fn all_right_inputs(&self) -> Vec<OperandInputs> {
        let others = match &self.fusion.others {
            Others::None => &[],
            Others::Stacked(operands) => operands.as_slice(),
            Others::Gate(operand) => std::slice::from_ref(operand),
        };
        let mut all = vec![self.right_inputs()];
        for operand in others {
            all.push(operand.inputs_from(all[all.len() - 1].end()));
        }
        all
    }

    /// The input that holds the norm's scales.
    pub fn scales_input(&self) -> Option<usize> {
        self.fusion.norm.map(|_| self.operand_count() - 1)
    }

    /// How many inputs come before those that only the epilogue reads.
    pub fn operand_count(&self) -> usize {
        let weights = self.all_right_inputs().last().map_or(0, OperandInputs::end);
        weights + usize::from(self.fusion.norm.is_some())
    }
}
