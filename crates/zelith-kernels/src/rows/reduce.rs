//! Reductions. A row too long for one team is cut into parts, which a second launch combines.

use zelith_ir::{Element, Error, Family, Value};
use zelith_ops::{Combine, DType, Reduction};

use super::team::Team;
use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::recorder::Recorder;
use crate::tensor::{Tensor, vector_width};
use crate::{scalar, storage};

/// Steps for each work-item that make the second launch worth its cost.
const STEPS_PER_PART: usize = 64;
/// Work-items for each core that hide the latency of memory.
const ITEMS_PER_CORE: usize = 8192;
/// The longest row that is written out: a token's experts, or the parts of a product.
const MAX_UNROLLED: usize = 8;

/// `value` over `space`, folded over the axes that follow the output's.
pub(crate) struct Reducing<'a> {
    pub reduction: Reduction,
    pub space: &'a [usize],
    pub value: &'a Formula,
    pub epilogue: &'a Formula,
    pub output: &'a Tensor,
}

pub(crate) fn reduce(g: &mut Generator, job: &Reducing) -> Result<(), Error> {
    reduce_with_positions(g, job, None)
}

/// `positions` stands in for each value's own position, when those are the winners of parts.
fn reduce_with_positions(
    g: &mut Generator,
    job: &Reducing,
    positions: Option<&Tensor>,
) -> Result<(), Error> {
    let Reducing { reduction, space, .. } = *job;
    let (rank, extra) = (job.output.shape().len(), Vec::from_iter(positions));
    let with_output = [extra.as_slice(), &[job.output]].concat();
    let outer = Axes::merging(space, 0..rank, &[job.value, job.epilogue], &with_output);
    let inner = Axes::merging(space, rank..space.len(), &[job.value], &extra);
    let both = outer.then(&inner);
    let (value, epilogue) = (both.formula(job.value), outer.formula(job.epilogue));
    let (output, row_shape) = (outer.tensor(job.output), inner.shape(space));
    let (rows, len) = (output.layout.elements(), row_shape.iter().product::<usize>());
    let Split { team, width, parts, part_len } = Split::choose(g, &value, &output, len);
    // A loop would wait for each load in turn, and NVIDIA's launches are as short as those waits.
    let is_unrolled = g.target.family == Family::Nvidia && team == 1 && len <= MAX_UNROLLED;

    let parts_shape = [output.shape(), &[parts]].concat();
    let is_arg = matches!(reduction, Reduction::Arg { .. });
    let dtypes = [value.dtype(), DType::I32];
    let partials: Vec<Tensor> =
        (dtypes.iter().take(if parts == 1 { 0 } else { 1 + usize::from(is_arg) }))
            .map(|&dtype| g.scratch(dtype, &parts_shape))
            .collect();

    let k = g.kernel("reduce");
    let team = Team::new(&k, team);
    let fold = Fold { k: &k, reduction, element: storage::computed_as(value.dtype()) };
    let (value, row_grid) = (value.bind(&k), k.grid(&row_shape));
    let positions = positions.map(|tensor| k.reading(&both.tensor(tensor)));
    team.among(rows * parts, || {
        let (part, row) = match parts {
            1 => (k.fixed(0), team.number),
            _ => k.divisor(rows).div_rem(team.number),
        };
        let row = k.grid(output.shape()).coordinates(row);
        let start = part * k.size(part_len);
        let end = start + (k.size(len) - start).min(k.size(part_len));

        let state: Vec<_> = fold.identity().into_iter().map(|x| k.variable(x)).collect();
        let current = || state.iter().map(|x| x.get()).collect::<Vec<_>>();
        let take = |i| {
            let at = [row.as_slice(), &row_grid.coordinates(i)].concat();
            let places = match &positions {
                Some(positions) => positions.load(&at, width),
                None => (0..width).map(|step| (i + step).dynamic()).collect(),
            };
            let items = value.evaluate(&at, width).into_iter().zip(places);
            let items = items.map(|(x, place)| [x, place][..state.len()].to_vec());
            let folded = items.chain([current()]).reduce(|a, b| fold.combine(&a, &b));
            state.iter().zip(folded.unwrap_or_default()).for_each(|(state, x)| state.set(x));
        };
        if is_unrolled {
            (0..len).step_by(width).for_each(|i| take(k.fixed(i)));
        } else {
            k.for_range(start + team.member * width, end, team.size * width, take);
        }
        let result = fold.across(&team, &current());

        k.when(team.member.equal(0), || {
            for (partial, &x) in partials.iter().zip(&result) {
                k.writing(partial).store(&[row.as_slice(), &[part]].concat(), &[x]);
            }
            if parts == 1 {
                let result =
                    if is_arg { result[1].max(0).cast_to(Element::I64) } else { result[0] };
                k.writing(&output).store(&row, &epilogue.bind(&k).finish(&row, &[result]));
            }
        });
    });
    g.launch(&k, team.groups(rows * parts))?;

    let Some(values) = partials.first() else { return Ok(()) };
    let (space, value) = (&parts_shape, &Formula::reading(values));
    let job = Reducing { reduction, space, value, epilogue: &epilogue, output: &output };
    reduce_with_positions(g, &job, partials.get(1))
}

/// How rows are shared out.
struct Split {
    team: usize,
    width: usize,
    parts: usize,
    part_len: usize,
}

impl Split {
    fn choose(g: &Generator, value: &Formula, output: &Tensor, len: usize) -> Self {
        let (rows, last_kept) = (output.layout.elements(), output.shape().len() - 1);
        // Neighbouring work-items should read neighbouring memory.
        let by_column = |tensor: &&Tensor| {
            let strides = &tensor.layout.strides;
            strides[last_kept] == 1 && strides.last().is_some_and(|s| s.unsigned_abs() > 1)
        };
        let windowed = value.aligned().count() < value.tensors.len() && len < 1024;
        let by_column = windowed || value.aligned().any(|tensor| by_column(&tensor));
        let enough_items = g.target.cores * ITEMS_PER_CORE;
        let width = vector_width(value.aligned());
        let team = match len / width {
            steps if steps < g.lanes() / 2 || (by_column && rows >= g.lanes()) => 1,
            steps if steps < 2 * g.group_size() => g.lanes(),
            _ => g.group_size(),
        };
        let step = team * width;
        let parts = (len / (step * STEPS_PER_PART)).min(enough_items / (rows * team)).max(1);
        let part_len = len.div_ceil(parts).next_multiple_of(step).min(len).max(1);
        Self { team, width, parts: len.div_ceil(part_len).max(1), part_len }
    }
}

/// A reduction's state is its running value and, where it seeks a position, that position.
struct Fold<'k> {
    k: &'k Recorder,
    reduction: Reduction,
    element: Element,
}

impl<'k> Fold<'k> {
    fn identity(&self) -> Vec<Value<'k>> {
        let identity = |how| scalar::identity(self.k, how, self.element);
        match self.reduction {
            Reduction::Fold(how) => vec![identity(how)],
            Reduction::Arg { largest, last } => {
                let worst = identity(if largest { Combine::Max } else { Combine::Min });
                vec![worst, self.k.constant(if last { -1 } else { i32::MAX }).dynamic()]
            }
        }
    }

    fn combine(&self, a: &[Value<'k>], b: &[Value<'k>]) -> Vec<Value<'k>> {
        let (largest, last) = match self.reduction {
            Reduction::Fold(how) => return vec![scalar::combine(how, a[0], b[0])],
            Reduction::Arg { largest, last } => (largest, last),
        };
        let rank = |x: Value<'k>| {
            let key = scalar::sort_key(x, largest);
            if x.element().is_float() { (!x.is_nan()).select(key, 0) } else { key }
        };
        let (first, second) = (rank(a[0]), rank(b[0]));
        let wins_tie = if last { a[1].greater(b[1]) } else { a[1].less(b[1]) };
        let wins = first.less(second) | (first.equal(second) & wins_tie);
        vec![wins.select(a[0], b[0]), wins.select(a[1], b[1])]
    }

    fn across(&self, team: &Team<'k>, state: &[Value<'k>]) -> Vec<Value<'k>> {
        match self.reduction {
            Reduction::Fold(how) => vec![team.total(how, state[0])],
            Reduction::Arg { .. } => {
                team.fold(state, &self.identity(), |x| team.butterfly(x, |a, b| self.combine(a, b)))
            }
        }
    }
}
