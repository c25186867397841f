//! From sums to the output: the edges and the epilogue that all main loops share.

use zelith_ir::{Pointer, Value};

use super::assignment::Assignment;
use super::engine::Sums;
use crate::formula::{BoundFormula, Formula};
use crate::recorder::{Index, Recorder, View, div_rem};
use crate::tensor::Tensor;

/// Vectors that a work-item finishes together, so that the epilogue's loads overlap.
const OVERLAPPED: usize = 4;

#[derive(Clone)]
pub(super) struct Sink {
    pub epilogue: Formula,
    pub output: Tensor,
    /// Whether the output is `[image, batch · row, y, x]`, with a column for each pixel.
    is_images: bool,
    /// Whether the output has a first axis for the parts of the depth.
    has_parts: bool,
}

impl Sink {
    /// An output of shape `[batch.., row, column]`.
    pub fn matrix(epilogue: Formula, output: Tensor) -> Self {
        Self { epilogue, output, is_images: false, has_parts: false }
    }

    pub fn images(epilogue: Formula, output: Tensor) -> Self {
        Self { epilogue, output, is_images: true, has_parts: false }
    }

    /// The output's coordinates that come before a tile's row and column, unless it is images.
    pub fn matrix_of<'k>(&self, tile: &Assignment<'k>) -> Option<Vec<Index<'k>>> {
        let part = self.has_parts.then_some(tile.part);
        (!self.is_images).then(|| part.into_iter().chain(tile.batch.iter().copied()).collect())
    }

    /// The sink for unfinished sums, in a tensor with an extra first axis.
    pub fn for_parts(&self, partial: &Tensor) -> Self {
        Self { epilogue: Formula::computed(), output: partial.clone(), has_parts: true, ..*self }
    }
}

/// A sink as one work-group sees it.
pub(super) struct Writer<'k> {
    k: &'k Recorder,
    pub size: [Index<'k>; 2],
    /// How many neighbouring columns are written at once, and the most that could be.
    pub width: usize,
    pub widest: usize,
    coordinates: Box<dyn Fn([Index<'k>; 2]) -> Vec<Index<'k>> + 'k>,
    epilogue: BoundFormula<'k>,
    output: View<'k>,
}

/// Where a sub-group's sums belong, and who else holds a share of them.
pub(super) struct Share<'k> {
    pub origin: [Index<'k>; 2],
    /// Sub-groups with the same origin and other stretches of the depth.
    pub slices: usize,
    /// The sub-group's place in an order in which those are neighbours.
    pub member: Index<'k>,
}

/// A sub-group's sums, as they leave its registers.
pub(super) struct Pieces<'a, 'k> {
    /// The rows and columns of each.
    pub size: [usize; 2],
    /// How many there are down and across.
    pub count: [usize; 2],
    pub spill: Box<Spill<'a, 'k>>,
}

/// As [`Sums::spill`].
type Spill<'a, 'k> = dyn Fn([usize; 2], Pointer<'k>, usize) + 'a;

impl<'a, 'k> Pieces<'a, 'k> {
    pub fn of(sums: &'a dyn Sums<'k>) -> Self {
        let spill = Box::new(|piece, to, pitch| sums.spill(piece, to, pitch));
        Self { size: sums.piece(), count: sums.pieces(), spill }
    }
}

/// The elements of local memory that a sub-group needs to finish pieces of this size.
pub(super) fn scratch_len([rows, columns]: [usize; 2]) -> usize {
    rows * scratch_pitch(columns)
}

/// Padded, so that rows start in different banks.
pub(super) fn scratch_pitch(columns: usize) -> usize {
    columns + 4
}

impl<'k> Writer<'k> {
    pub fn new(k: &'k Recorder, sink: &Sink, size: [usize; 2], tile: &Assignment<'k>) -> Self {
        let Sink { epilogue, output, is_images, has_parts } = sink;
        let (size, shape) = (size.map(|len| k.size(len)), output.shape());
        let (part, batch) = (Vec::from_iter(has_parts.then_some(tile.part)), tile.batch.clone());
        let last = shape.len() - 1;
        let pixels = is_images.then(|| k.grid(&[shape[last - 3], shape[last - 1], shape[last]]));
        let coordinates = move |[row, column]: [Index<'k>; 2]| match &pixels {
            None => [part.as_slice(), &batch, &[row, column]].concat(),
            Some(pixels) => {
                let pixel = pixels.coordinates(column);
                [part.as_slice(), &[pixel[0], batch[0] * size[0] + row], &pixel[1..]].concat()
            }
        };
        let width = match output.widest_vector(last, 4) {
            // Each width is one more kernel for every layer, as the size of the images changes.
            2 if *is_images => 1,
            width => width,
        };
        Self {
            k,
            size,
            width,
            widest: if *is_images { width } else { output.widest_vector(last, 16) },
            coordinates: Box::new(coordinates),
            epilogue: epilogue.bind(k),
            output: k.writing(output),
        }
    }

    /// Finishes runs of sums, each along a row from its position. Those outside are dropped.
    pub fn write(&self, runs: &[([Index<'k>; 2], Vec<Value<'k>>)]) {
        let inside =
            |[row, column]: [Index<'k>; 2]| row.less(self.size[0]) & column.less(self.size[1]);
        let finish = |[row, column]: [Index<'k>; 2], sums: &[Value<'k>]| {
            let at = [row.min(self.size[0] - 1), column.min(self.size[1] - sums.len())];
            let at = (self.coordinates)(at);
            let values = self.epilogue.finish(&at, sums);
            move || self.output.store(&at, &values)
        };
        if self.epilogue.checks_indices() {
            // A sum from outside the result must not be reported as a bad index.
            runs.iter().for_each(|(at, sums)| self.k.when(inside(*at), || finish(*at, sums)()));
        } else {
            let stores: Vec<_> = runs.iter().map(|(at, sums)| (*at, finish(*at, sums))).collect();
            stores.into_iter().for_each(|(at, store)| self.k.when(inside(at), store));
        }
    }

    /// Finishes a sub-group's sums a piece at a time, by way of local memory. That keeps the
    /// epilogue's code small and its accesses contiguous, however the sums lie in registers.
    ///
    /// `scratch` holds [`scratch_len`] elements for each sub-group.
    pub fn drain(&self, sums: &Pieces<'_, 'k>, share: &Share<'k>, scratch: Pointer<'k>) {
        let (k, lanes, piece, [down, across]) =
            (self.k, self.k.subgroup_size(), sums.size, sums.count);
        let (pitch, len) = (scratch_pitch(piece[1]), scratch_len(piece));
        let (team, slice) = div_rem(share.member, share.slices);
        let (mine, shared) =
            (scratch.at(share.member * len), scratch.at(team * (share.slices * len)));
        let wait = || if share.slices == 1 { k.subgroup_barrier() } else { k.barrier() };
        let (members, elements) = (share.slices * lanes, piece[0] * piece[1]);
        let width = self.width.min((elements / members).max(1));
        let overlapped = (elements / (members * width)).clamp(1, OVERLAPPED);

        k.for_range(0, down * across, 1, |number| {
            k.switch(number, 0..down * across, &|i| {
                (sums.spill)([i / across, i % across], mine, pitch)
            });
            wait();
            let (row, column) = div_rem(number, across);
            let corner = [share.origin[0] + row * piece[0], share.origin[1] + column * piece[1]];
            k.for_range(
                (slice * lanes + k.lane()) * width,
                elements,
                overlapped * members * width,
                |first| {
                    let run = |i: usize| {
                        let (row, column) = div_rem(first + i * members * width, piece[1]);
                        let place = shared.at(row * pitch + column);
                        let read = |slice: usize| place.at(slice * len).load_vector(width);
                        let total =
                            (1..share.slices).fold(read(0), |total, slice| total + read(slice));
                        ([corner[0] + row, corner[1] + column], total.components())
                    };
                    self.write(&(0..overlapped).map(run).collect::<Vec<_>>());
                },
            );
            wait();
        });
    }
}
