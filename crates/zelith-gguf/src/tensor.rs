//! A header's entry for one tensor.

use std::io::Read;

use crate::fields::Fields;
use crate::{Error, Result, TensorType};

const MAX_AXES: u32 = 4;

/// What a tensor is, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// Such as `blk.0.attn_q.weight`.
    pub name: String,
    /// Outermost axis first, as in NumPy. The file lists them the other way round.
    pub shape: Vec<usize>,
    /// How its values are stored.
    pub kind: TensorType,
    byte_len: usize,
    /// Which file of a split model holds it, from 0.
    pub(crate) part: usize,
    /// From the start of that file's data.
    pub(crate) offset: u64,
}

impl TensorInfo {
    /// Its size in the file.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Reads what follows the name.
    pub(crate) fn read(name: &str, fields: &mut Fields<impl Read>) -> Result<Self> {
        let axes = fields.u32()?;
        if axes > MAX_AXES {
            return Err(Error::damaged(format!("it has {axes} axes, but GGUF allows {MAX_AXES}")));
        }
        let mut shape = Vec::new();
        for _ in 0..axes {
            shape.insert(0, usize::try_from(fields.u64()?).unwrap_or(usize::MAX));
        }
        let kind = TensorType::from_id(fields.u32()?)?;
        let byte_len = byte_len(&shape, kind)?;
        Ok(Self { name: name.to_owned(), shape, kind, byte_len, part: 0, offset: fields.u64()? })
    }
}

fn byte_len(shape: &[usize], kind: TensorType) -> Result<usize> {
    // An empty axis must not hide an absurd one, since callers multiply some axes and not others.
    let bound =
        shape.iter().try_fold(kind.block_bytes(), |len, &axis| len.checked_mul(axis.max(1)));
    if bound.is_none() {
        return Err(Error::damaged(format!("its shape {shape:?} is impossibly large")));
    }
    let (row, block) = (shape.last().copied().unwrap_or(1), kind.block_len());
    if !row.is_multiple_of(block) {
        return Err(Error::damaged(format!(
            "its rows of {row} values are not whole {kind} blocks of {block}"
        )));
    }
    Ok(shape.iter().product::<usize>() / block * kind.block_bytes())
}

/// Checks that each tensor has a stretch of the file's data to itself.
pub(crate) fn check_places(tensors: &[TensorInfo], alignment: u64, data_len: u64) -> Result<()> {
    let mut in_order: Vec<_> = tensors.iter().collect();
    in_order.sort_by_key(|tensor| (tensor.offset, tensor.byte_len));
    let (mut previous, mut previous_end) = ("", 0);
    for TensorInfo { name, offset, byte_len, .. } in in_order {
        let end = u128::from(*offset) + *byte_len as u128;
        let fault = if end > data_len.into() {
            format!(
                "the file is cut short or damaged: tensor {name:?} ends {} bytes past its end",
                end - u128::from(data_len)
            )
        } else if !offset.is_multiple_of(alignment) {
            format!("tensor {name:?} is at offset {offset}, which is not a multiple of {alignment}")
        } else if u128::from(*offset) < previous_end {
            format!("tensors {previous:?} and {name:?} overlap")
        } else {
            (previous, previous_end) = (name, end);
            continue;
        };
        return Err(Error::damaged(fault));
    }
    Ok(())
}
