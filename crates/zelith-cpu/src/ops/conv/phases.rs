//! Convolution with input dilation, which is how a transposed one arrives.
//!
//! Most taps meet the gaps between pixels, and which ones do repeats along the output with some
//! period. Each phase of that period is a direct convolution with just the taps that meet pixels.
//! Phases that meet the same pixels run together, as further output channels: an inverse STFT has
//! one output channel, but becomes a product with a row for each sample of a hop.

use std::collections::HashMap;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use zelith_ops::{ConvAxis, Expr};

use super::{Axis, Problem, Sizes, direct};
use crate::divisor::greatest_common_divisor;
use crate::formula::{Formula, Operands};
use crate::microkernel::Word;
use crate::ops::tiles::tiled;
use crate::ops::{TASK_ELEMENTS, Target, rows_per_task};
use crate::pieces::pieces;
use crate::{Result, try_collect, try_reserve, try_zeros};

/// Phases of one axis that meet the same pixels.
struct Family {
    /// Their direct convolution.
    axis: Axis,
    /// For each of them.
    first_taps: Vec<usize>,
    /// How far each of a phase's taps lies from its first.
    later_taps: Vec<usize>,
}

/// The phases of one axis.
struct Phases {
    period: usize,
    families: Vec<Family>,
    /// For each phase that meets pixels, its family and its place there.
    members: Vec<Option<(usize, usize)>>,
}

impl Phases {
    fn new(axis: Axis, has_terms: bool) -> Result<Self> {
        let ConvAxis { stride, dilation, input_dilation: apart, padding } = axis.steps;
        let by_stride = greatest_common_divisor(stride, apart);
        let by_dilation = greatest_common_divisor(dilation, apart);
        let (period, tap_step) = (apart / by_stride, apart / by_dilation);
        // A tap meets a pixel where `phase · stride + tap · dilation - padding` is a multiple of `apart`.
        let [apart, step, spacing] = [apart, stride, dilation].map(|size| size as i64);
        let candidates = 0..if has_terms { tap_step.min(axis.taps) } else { 0 };
        let by_remainder: HashMap<i64, usize> =
            candidates.map(|tap| (tap as i64 * spacing % apart, tap)).collect();
        let (mut families, mut known) = (Vec::<Family>::new(), HashMap::new());
        let members = try_collect((0..period.min(axis.outputs)).map(|phase| {
            let start = phase as i64 * step - padding as i64;
            let first_tap = *by_remainder.get(&(-start).rem_euclid(apart))?;
            let first_pixel = (start + first_tap as i64 * spacing) / apart;
            let taps = (axis.taps - first_tap).div_ceil(tap_step);
            let family = *known.entry((first_pixel, taps)).or_insert_with(|| {
                let (stride, dilation) = (stride / by_stride, dilation / by_dilation);
                let padding = -first_pixel as isize;
                let steps = ConvAxis { stride, dilation, input_dilation: 1, padding };
                let axis = Axis { steps, taps, outputs: axis.outputs.div_ceil(period), ..axis };
                let later_taps = (0..taps).map(|nth| nth * tap_step).collect();
                families.push(Family { axis, first_taps: Vec::new(), later_taps });
                families.len() - 1
            });
            families[family].first_taps.push(first_tap);
            Some((family, families[family].first_taps.len() - 1))
        }))?;
        Ok(Self { period, families, members })
    }
}

/// The flat number of every tap that takes one of these along each axis, in row-major order.
fn flat_taps(sizes: &Sizes, [layers, rows, columns]: [&[usize]; 3]) -> Result<Vec<usize>> {
    let mut taps = Vec::new();
    try_reserve(&mut taps, layers.len() * rows.len() * columns.len())?;
    for z in layers {
        for y in rows {
            let start = (z * sizes.axes[1].taps + y) * sizes.axes[2].taps;
            taps.extend(columns.iter().map(|x| start + x));
        }
    }
    Ok(taps)
}

/// The sums of one family along each axis, as `[batch, output channels, phases.., outputs..]`.
fn sum_families<T: Word>(
    problem: &Problem<T>,
    operands: &Operands,
    [z, y, x]: [&Family; 3],
) -> Result<Vec<T>> {
    let sizes = &problem.sizes;
    let firsts = flat_taps(sizes, [&z.first_taps, &y.first_taps, &x.first_taps])?;
    let steps = flat_taps(sizes, [&z.later_taps, &y.later_taps, &x.later_taps])?;
    let (channels, all_filters) = (sizes.channels, sizes.groups * sizes.output_channels);
    let (size, terms) = (size_of::<T>(), channels * steps.len());
    let mut filters = try_zeros::<T>(all_filters * firsts.len() * terms)?;
    for (index, taps) in problem.filters.chunks(sizes.volume(|axis| axis.taps) * size).enumerate() {
        let start = index / channels * firsts.len() * terms + index % channels * steps.len();
        for (phase, first) in firsts.iter().enumerate() {
            for (weight, step) in filters[start + phase * terms..].iter_mut().zip(&steps) {
                *weight = pod_read_unaligned(&taps[(first + step) * size..][..size]);
            }
        }
    }

    let output_channels = sizes.output_channels * firsts.len();
    let sizes = Sizes { output_channels, axes: [z.axis, y.axis, x.axis], ..*sizes };
    let problem = Problem { filters: cast_slice(&filters), sizes, ..*problem };
    let shape = &[sizes.batch * all_filters * firsts.len() * sizes.volume(|axis| axis.outputs)];
    let (mut sums, unchanged) = (try_zeros::<T>(shape[0])?, Expr::computed());
    let target = Target { dtype: T::DTYPE, shape, bytes: cast_slice_mut(&mut sums) };
    direct::convolve(&problem, &Formula::new(&unchanged, operands, shape, T::DTYPE), target)?;
    Ok(sums)
}

/// The sums of all phases.
struct Sums<T> {
    axes: [Phases; 3],
    /// For each combination of families.
    of_families: Vec<Vec<T>>,
}

impl<T: Word> Sums<T> {
    /// The sums of one output channel from this position on, a period apart along its row.
    fn starting_at(&self, channel: usize, position: [usize; 3]) -> Option<&[T]> {
        let (mut combination, mut plane, mut pixel, mut plane_len) = (0, channel, 0, 1);
        for (axis, position) in self.axes.iter().zip(position) {
            let (number, place) = axis.members[position % axis.period]?;
            let family = &axis.families[number];
            combination = combination * axis.families.len() + number;
            plane = plane * family.first_taps.len() + place;
            pixel = pixel * family.axis.outputs + position / axis.period;
            plane_len *= family.axis.outputs;
        }
        Some(&self.of_families[combination][plane * plane_len + pixel..])
    }

    /// Fills part of one row of the output.
    fn interleave(&self, channel: usize, [z, y, x]: [usize; 3], row: &mut [T]) {
        let period = self.axes[2].period;
        // The usual period. Once it is known, it becomes shuffles of whole vectors.
        if period == 2
            && let (pairs @ [_, ..], []) = row.as_chunks_mut::<2>()
            && let [Some(even), Some(odd)] =
                [x, x + 1].map(|x| self.starting_at(channel, [z, y, x]))
        {
            for (pair, (&even, &odd)) in pairs.iter_mut().zip(even.iter().zip(odd)) {
                *pair = [even, odd];
            }
            return;
        }
        for first in 0..period.min(row.len()) {
            let places = row[first..].chunks_mut(period);
            match self.starting_at(channel, [z, y, x + first]) {
                Some(sums) => places.zip(sums).for_each(|(place, &sum)| place[0] = sum),
                None => places.for_each(|place| place[0] = T::zero()),
            }
        }
    }
}

pub(super) fn convolve<T: Word>(
    problem: &Problem<T>,
    operands: &Operands,
    epilogue: &Formula,
    target: Target,
) -> Result {
    let has_terms = !problem.images.is_empty() && !problem.filters.is_empty();
    let Sizes { batch, groups, output_channels, axes: [z, y, x], .. } = problem.sizes;
    let axes = [Phases::new(z, has_terms)?, Phases::new(y, has_terms)?, Phases::new(x, has_terms)?];
    let mut of_families = Vec::new();
    for z in &axes[0].families {
        for y in &axes[1].families {
            for x in &axes[2].families {
                of_families.push(sum_families(problem, operands, [z, y, x])?);
            }
        }
    }
    let (sums, [depth, down, across]) = (Sums { axes, of_families }, problem.sizes.outputs());
    let lines = batch * groups * output_channels * depth * down;
    let rows = &mut pieces(lines, rows_per_task(across));
    let columns = try_collect(pieces(across, TASK_ELEMENTS))?;
    tiled(rows, &columns, epilogue, target, &|tile, _, out: &mut [T]| {
        for (line, row) in tile.rows.clone().zip(out.chunks_mut(tile.columns.len())) {
            let position = [line / down % depth, line % down, tile.columns.start];
            sums.interleave(line / down / depth, position, row);
        }
        Ok(())
    })
}
