//! Moves weights from their files to a device, a piece at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use zelith::graph::{BlockFormat, Operand};
use zelith::{Array, DType, Device, Executable, Graph, Options, Precision, Tensor};
use zelith_files::PIECE_BYTES;

use super::Source;
use crate::Result;
use crate::weights::{Format, GROUP, Part, Resident, Residents, Stored, Weight};

/// A tensor, under its name as an input of the graphs.
pub(crate) type Named = (String, Tensor);

pub(crate) struct Uploader<'a> {
    source: &'a Source,
    progress: &'a mut dyn FnMut(u64, u64),
    done: u64,
    total: u64,
    /// For each number of bits, and type and shape of a piece.
    quantizers: HashMap<(usize, DType, Vec<usize>), Executable>,
    /// For each weight that its type on the device cannot hold.
    warnings: Vec<String>,
}

impl<'a> Uploader<'a> {
    /// `progress` counts the bytes of `all` that will be uploaded.
    pub fn new<'b>(
        source: &'a Source,
        all: impl Iterator<Item = &'b Residents>,
        progress: &'a mut dyn FnMut(u64, u64),
    ) -> Self {
        let parts = all.flat_map(|it| &it.weights).flat_map(|weight| &weight.parts);
        let total = parts.map(|part| (part.rows.count() * source.row_bytes(part)) as u64).sum();
        progress(0, total);
        Self { source, progress, done: 0, total, quantizers: HashMap::new(), warnings: Vec::new() }
    }

    /// The state as zeros, then the weights.
    pub fn upload(&mut self, residents: &Residents, device: &Device) -> Result<Vec<Named>> {
        let zeros = |Resident { name, dtype, shape }: &Resident| -> Result<Named> {
            Ok((name.clone(), Tensor::zeros(device, *dtype, shape)?))
        };
        let mut tensors = residents.state.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        for weight in &residents.weights {
            let mut targets = weight.residents().iter().map(zeros).collect::<Result<Vec<_>>>()?;
            let mut row = 0;
            for part in &weight.parts {
                self.upload_part(weight, part, &mut targets, row)?;
                row += part.rows.count();
            }
            tensors.extend(targets);
        }
        Ok(tensors)
    }

    /// Gives the warnings, of which the first is logged.
    pub fn finish(self) -> Vec<String> {
        match &self.warnings[..] {
            [] => {}
            [only] => tracing::warn!("{only}"),
            [first, rest @ ..] => tracing::warn!("{first} ({} more are spoilt too)", rest.len()),
        }
        self.warnings
    }

    fn upload_part(
        &mut self,
        weight: &Weight,
        part: &Part,
        targets: &mut [Named],
        first_row: usize,
    ) -> Result<()> {
        let (stored, row_bytes) = (self.source.stored(part), self.source.row_bytes(part));
        let (mut index, mut largest) = (0, 0f64);
        while index < part.rows.count() {
            let (rows, span) = part.rows.piece(index, PIECE_BYTES / row_bytes);
            let mut piece = self.source.read(part, span.clone())?;
            if !rows.iter().copied().eq(span.clone()) {
                piece =
                    piece.iter().map(|it| choose(it, &rows, span.start)).collect::<Result<_>>()?;
            }
            if narrows(weight.format, stored) {
                largest = largest.max(piece[0].magnitudes().largest);
            }
            for ((_, target), rows) in targets.iter_mut().zip(self.convert(weight, stored, piece)?)
            {
                target.write_rows(first_row + index, &rows)?;
            }
            index += rows.len();
            self.done += (rows.len() * row_bytes) as u64;
            (self.progress)(self.done, self.total);
        }
        let harm = harm(weight.format, largest);
        self.warnings.extend(harm.map(|harm| format!("the weights {} {harm}", part.tensor)));
        Ok(())
    }

    /// The rows of each of the weight's residents.
    fn convert(
        &mut self,
        weight: &Weight,
        stored: &Stored,
        piece: Vec<Array>,
    ) -> Result<Vec<Array>> {
        match (stored, weight.format) {
            (Stored::Blocks(_), Format::Blocks(_)) => Ok(piece),
            (Stored::Blocks(format), Format::Floats(_)) => Ok(vec![expand(*format, piece)?]),
            (_, Format::Floats(dtype)) => Ok(vec![adjusted(&piece[0], dtype, weight.adjust)?]),
            (_, Format::Blocks(format)) => {
                let (bits, rows) = (bits(format), &piece[0]);
                let quantizer =
                    match self.quantizers.entry((bits, rows.dtype(), rows.shape().into())) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(place) => place.insert(quantizer(bits, rows)?),
                    };
                let parts = quantizer.run(&[("rows", rows.clone())])?;
                Ok(parts.into_iter().map(|(_, rows)| rows).collect())
            }
        }
    }
}

/// These `rows` of a tensor, of which `piece` starts at row `start`.
fn choose(piece: &Array, rows: &[usize], start: usize) -> Result<Array> {
    let row_bytes = piece.bytes().len() / piece.shape()[0];
    let mut bytes = Vec::with_capacity(rows.len() * row_bytes);
    for row in rows {
        bytes.extend_from_slice(&piece.bytes()[(row - start) * row_bytes..][..row_bytes]);
    }
    let shape = [rows.len(), piece.shape()[1]];
    Ok(Array::from_bytes(piece.dtype(), &shape, bytes).map_err(zelith::Error::from)?)
}

fn adjusted(rows: &Array, dtype: DType, adjust: Option<fn(f32) -> f32>) -> zelith::Result<Array> {
    let rows = rows.cast(dtype)?;
    let Some(adjust) = adjust else { return Ok(rows) };
    Ok(Array::from_vec(rows.shape(), rows.to_vec::<f32>()?.into_iter().map(adjust).collect())?)
}

/// The bits of a format that is made here.
fn bits(format: BlockFormat) -> usize {
    if format == BlockFormat::int4(GROUP) { 4 } else { 8 }
}

/// The type of the floats in a format. Its scales are `f16`.
fn precision(format: Format) -> Precision {
    let all = [Precision::F32, Precision::BF16];
    let is_same = |precision: &Precision| format == Format::Floats(precision.dtype());
    all.into_iter().find(is_same).unwrap_or(Precision::F16)
}

/// Whether the device holds a weight with less range than its file has.
fn narrows(format: Format, stored: &Stored) -> bool {
    matches!(stored, Stored::Floats(saved) if precision(format).narrows(saved.dtype()))
}

/// What storing does besides rounding, to values of which this is the `largest` magnitude.
fn harm(format: Format, largest: f64) -> Option<String> {
    let Format::Blocks(blocks) = format else { return precision(format).spoils(largest) };
    let scale = zelith::f16::from_f64(largest / f64::from(1 << (bits(blocks) - 1)));
    scale.is_infinite().then(|| {
        format!("reach {largest:.2e}, which overflows their f16 scales: do not quantize them")
    })
}

fn quantizer(bits: usize, piece: &Array) -> Result<Executable> {
    let g = Graph::new();
    let rows = g.input("rows", piece.dtype(), piece.shape())?;
    let quantized = g.quantize_weights(&g.transpose(&rows, 0, 1)?, bits, GROUP)?;
    g.output("codes", &g.transpose(&quantized.codes, 0, 1)?)?;
    g.output("scales", &g.transpose(&quantized.scales, 0, 1)?)?;
    Ok(Device::cpu().compile(g, &Options::default())?)
}

/// A small weight, such as a router, that a file has quantized, as `f32`.
fn expand(format: BlockFormat, parts: Vec<Array>) -> Result<Array> {
    let (g, rows) = (Graph::new(), parts[0].shape()[0]);
    let parts = parts.into_iter().map(|part| g.constant(part)).collect::<Result<Vec<_>, _>>()?;
    let all = g.arange(DType::I32, rows)?;
    g.output("rows", &g.gather_rows(&Operand::blocks(format, &parts), &all)?)?;
    Ok(Device::cpu().compile(g, &Options::default())?.run(&[])?[0].clone())
}
