//! What lies on a device, and where in the files it comes from.
//!
//! Matrices keep the files' orientation, `[outputs, inputs]`. So a piece of a file is a piece of a
//! tensor, matrices that share an input are fused by stacking them, and a tied embedding table is
//! stored once.

mod inventory;
mod rows;

use zelith::DType;
use zelith::graph::BlockFormat;

pub(crate) use inventory::{Entry, Inventory, Stored};
pub(crate) use rows::Rows;

/// How many values share a scale, in what is quantized here and not in the files.
pub(crate) const GROUP: usize = 32;

/// gpt-oss's safetensors hold MXFP4 as codes `[.., groups, 16]`, under a name with this ending.
pub(crate) const MXFP4_CODES: &str = "_blocks";

/// One input of the graphs that stays on the device.
#[derive(Clone)]
pub(crate) struct Resident {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// All that some layers keep on their device.
#[derive(Default)]
pub(crate) struct Residents {
    pub weights: Vec<Weight>,
    /// What runs change. It starts as zeros.
    pub state: Vec<Resident>,
    /// Tensors of the files that are known to be of no use.
    pub ignored: Vec<String>,
}

/// What a weight is for, which decides how far it may be narrowed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Norms, biases and routers, which are kept as `f32`.
    Small,
    Layer,
    /// Embeddings and the head, which suffer most from few bits.
    Table,
}

/// How a weight is stored on the device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Floats(DType),
    Blocks(BlockFormat),
}

/// Some rows of a tensor in the files. All of its axes but the last count as rows, and each
/// element of a vector or a bias is a row.
#[derive(Clone)]
pub(crate) struct Part {
    pub tensor: String,
    pub shape: Vec<usize>,
    /// Whether the file has the last two axes the other way round.
    pub is_transposed: bool,
    pub rows: Rows,
    row_len: usize,
}

/// Parts, stacked into one matrix on the device.
pub(crate) struct Weight {
    pub parts: Vec<Part>,
    pub format: Format,
    /// What is done to each float as it is loaded.
    pub adjust: Option<fn(f32) -> f32>,
}

impl Resident {
    fn bytes(&self) -> u64 {
        self.shape.iter().fold(self.dtype.size() as u64, |bytes, &len| bytes * len as u64)
    }
}

impl Residents {
    pub fn weight_bytes(&self) -> u64 {
        self.weights.iter().flat_map(Weight::residents).map(|resident| resident.bytes()).sum()
    }

    pub fn state_bytes(&self) -> u64 {
        self.state.iter().map(Resident::bytes).sum()
    }
}

impl Part {
    pub fn whole(tensor: String, shape: &[usize]) -> Self {
        let row_len = if shape.len() > 1 { shape[shape.len() - 1] } else { 1 };
        let rows = Rows::range(0..shape.iter().product::<usize>() / row_len);
        Self { tensor, shape: shape.to_vec(), is_transposed: false, rows, row_len }
    }

    /// The entries of the tensor `bias` that belong to these rows.
    pub fn bias(&self, tensor: String) -> Self {
        let shape = self.shape[..self.shape.len() - 1].to_vec();
        Self { tensor, shape, is_transposed: false, rows: self.rows.clone(), row_len: 1 }
    }

    pub fn row_len(&self) -> usize {
        self.row_len
    }

    /// The rows of the whole tensor.
    pub fn stored_rows(&self) -> usize {
        self.shape.iter().product::<usize>() / self.row_len
    }

    fn shape_in_file(&self) -> Vec<usize> {
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
        if self.is_transposed {
            shape.swap(rank - 2, rank - 1);
        }
        shape
    }
}

impl Weight {
    pub fn new(parts: Vec<Part>, format: Format) -> Self {
        Self { parts, format, adjust: None }
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows.count()).sum()
    }

    /// Its floats, or the parts of its block format. They are named after its first row.
    pub fn residents(&self) -> Vec<Resident> {
        let first = &self.parts[0];
        let name = match first.rows.get(0) {
            0 => first.tensor.clone(),
            row => format!("{}[{row}..]", first.tensor),
        };
        let resident = |name, dtype, span: usize| Resident {
            name,
            dtype,
            shape: vec![self.rows(), first.row_len / span],
        };
        match self.format {
            Format::Floats(dtype) => vec![resident(name, dtype, 1)],
            Format::Blocks(format) => (format.parts().into_iter().enumerate())
                .map(|(index, (dtype, span))| resident(format!("{name}.{index}"), dtype, span))
                .collect(),
        }
    }
}
