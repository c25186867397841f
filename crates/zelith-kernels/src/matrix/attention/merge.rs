//! Joins the results of work-groups that each took some of a query's keys.

use zelith_ir::Error;

use super::bounds::{Bounds, Span};
use super::job::{Attending, weight};
use crate::generator::Generator;
use crate::recorder::{Index, div_rem};
use crate::tensor::Tensor;

/// A record is the highest score and the sum of the weights, and then the weighted values.
pub(super) const HEADER: usize = 2;
/// Records that are read at once.
const IN_FLIGHT: usize = 8;

/// Where the first turn of `keys` keys starts.
pub(super) fn first_key<'k>(job: &Attending, seen: Span<'k>, keys: usize) -> Index<'k> {
    if job.has_tiled_pages() { seen.start & -(keys as i32) } else { seen.start }
}

/// `records` is `[batch, heads, queries, parts, record]`. Parts take turns of `keys` keys, and
/// only the first and those that got any have written theirs.
pub(super) fn generate(
    g: &mut Generator,
    job: &Attending,
    records: &Tensor,
    keys: usize,
) -> Result<(), Error> {
    let (k, shape) = (g.kernel("attention_merge"), job.output.shape());
    let elements = job.output.layout.elements();
    k.when(k.global_id(0).less(k.size(elements)), || {
        let at = k.grid(shape).coordinates(k.global_id(0));
        let seen = Bounds::new(&k, job).of(at[0]).seen_by(at[2]);
        let seen = seen.end - first_key(job, seen, keys);
        let parts = div_rem(seen + (keys - 1), keys).0.max(1).min(k.size(records.shape()[3]));
        let records = k.reading(records);
        let [highest, total, sum] =
            [f32::NEG_INFINITY, 0.0, 0.0].map(|x| k.variable(k.constant(x)));
        k.for_range(0, parts, IN_FLIGHT, |first| {
            let read = |i: usize| {
                let part = (first + i).min(parts - 1);
                let record = records.address(&[at[0], at[1], at[2], part]).cast::<f32>();
                let score = (first + i).less(parts).select(record.load(), f32::NEG_INFINITY);
                (score, record.at(1).load(), record.at(at[3] + HEADER).load())
            };
            let read: Vec<_> = (0..IN_FLIGHT).map(read).collect();
            let new = read.iter().fold(highest.get(), |highest, part| highest.max(part.0));
            let kept = weight(highest.get(), new);
            highest.set(new);
            [total, sum].iter().for_each(|sum| sum.update(|sum| sum * kept));
            for (score, part_total, part_sum) in read {
                let added = weight(score, new);
                total.update(|total| part_total.mul_add(added, total));
                sum.update(|sum| part_sum.mul_add(added, sum));
            }
        });
        let (sum, total) = (sum.get(), total.get());
        let factor = job.reciprocal(&k, [at[0], at[1]], total, || highest.get());
        let result = job.guarded(sum * factor, total);
        k.writing(&job.output).store(&at, &[result.dynamic()]);
    });
    g.launch(&k, elements.div_ceil(k.group_size()))
}
