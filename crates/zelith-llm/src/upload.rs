//! Moves weights from their files to the device, a piece at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use zelith::{Array, DType, Device, Executable, Graph, Options, Precision, Tensor};
use zelith_files::{Checkpoint, Saved};

use crate::Result;
use crate::weights::{GROUP, Layout, Resident, Weight};

/// A tensor, under its name as an input of the graphs.
pub(crate) type Named = (String, Tensor);

pub(crate) struct Uploaded {
    /// The state as zeros, then the weights.
    pub tensors: Vec<Named>,
    /// For each weight that its type on the device cannot hold.
    pub warnings: Vec<String>,
}

/// Nothing is allocated until all of the weights have been found.
pub(crate) fn upload(
    layout: &Layout,
    checkpoint: &Checkpoint,
    device: &Device,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Uploaded> {
    let find = |weight: &Weight| -> Result<Vec<Saved<'_>>> {
        weight.parts.iter().map(|(name, shape)| Ok(checkpoint.find(name, shape)?)).collect()
    };
    let sources = layout.weights().map(find).collect::<Result<Vec<_>>>()?;
    layout.check_fits(device)?;
    let zeros = |Resident { name, dtype, shape }: &Resident| -> Result<Named> {
        Ok((name.clone(), Tensor::zeros(device, *dtype, shape)?))
    };
    let residents = layout.state().chain(layout.weights().flat_map(Weight::residents));
    let mut tensors = residents.map(zeros).collect::<Result<Vec<_>>>()?;

    let total = sources.iter().flatten().map(|it| (it.rows() * it.row_bytes()) as u64).sum();
    let (mut done, mut converter) = (0, Converter::default());
    let mut warnings = Vec::new();
    progress(done, total);
    let mut unfilled = tensors.iter_mut().skip(layout.state().count());
    for (weight, parts) in layout.weights().zip(sources) {
        let mut targets: Vec<_> = unfilled.by_ref().take(weight.residents().count()).collect();
        let mut row = 0;
        for (part, (name, _)) in parts.into_iter().zip(&weight.parts) {
            let (narrows, mut largest) = (narrows(weight, part.precision), 0f64);
            for rows in part.pieces() {
                let (start, piece) = (rows.start, part.read(rows)?);
                if narrows {
                    largest = largest.max(piece.magnitudes().largest);
                }
                done += piece.bytes().len() as u64;
                for ((_, target), rows) in targets.iter_mut().zip(converter.convert(weight, piece)?)
                {
                    target.write_rows(row + start, &rows)?;
                }
                progress(done, total);
            }
            row += part.rows();
            warnings.extend(harm(weight, largest).map(|harm| format!("the weights {name} {harm}")));
        }
    }
    match &warnings[..] {
        [] => {}
        [only] => tracing::warn!("{only}"),
        [first, rest @ ..] => tracing::warn!("{first} ({} more are spoilt too)", rest.len()),
    }
    Ok(Uploaded { tensors, warnings })
}

/// The type of a weight's floats on the device, unless it is quantized.
fn precision(weight: &Weight) -> Option<Precision> {
    let all = [Precision::F32, Precision::F16, Precision::BF16];
    all.into_iter().find(|precision| precision.dtype() == weight.values.dtype)
}

/// Whether the device holds `weight` with less range than its file has. Scales are `f16`.
fn narrows(weight: &Weight, saved: Precision) -> bool {
    precision(weight).unwrap_or(Precision::F16).narrows(saved.dtype())
}

/// What storing does besides rounding, to values of which this is the `largest` magnitude.
fn harm(weight: &Weight, largest: f64) -> Option<String> {
    let Some((bits, _)) = weight.scales else { return precision(weight)?.spoils(largest) };
    let scale = zelith::f16::from_f64(largest / f64::from(1 << (bits - 1)));
    scale.is_infinite().then(|| {
        format!("reach {largest:.2e}, which overflows their f16 scales: do not quantize them")
    })
}

/// Keeps a quantizer for each number of bits, and type and shape of a piece.
#[derive(Default)]
struct Converter(HashMap<(usize, DType, Vec<usize>), Executable>);

impl Converter {
    /// The rows of each of the weight's residents.
    fn convert(&mut self, weight: &Weight, piece: Array) -> Result<Vec<Array>> {
        let Some((bits, _)) = weight.scales else {
            return Ok(vec![piece.cast(weight.values.dtype).map_err(zelith::Error::from)?]);
        };
        let quantizer = match self.0.entry((bits, piece.dtype(), piece.shape().to_vec())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(quantizer(bits, &piece)?),
        };
        Ok(quantizer.run(&[("rows", piece)])?.into_iter().map(|(_, rows)| rows).collect())
    }
}

fn quantizer(bits: usize, piece: &Array) -> Result<Executable> {
    let g = Graph::new();
    let rows = g.input("rows", piece.dtype(), piece.shape())?;
    let quantized = g.quantize_weights(&g.transpose(&rows, 0, 1)?, bits, GROUP)?;
    g.output("codes", &g.transpose(&quantized.codes, 0, 1)?)?;
    g.output("scales", &g.transpose(&quantized.scales, 0, 1)?)?;
    Ok(Device::cpu().compile(g, &Options::default())?)
}
