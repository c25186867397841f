//! Scatter: a copy unless it works in place, then one work-item for each update.

use zelith_ir::{Element, Error, Value};
use zelith_ops::Combine;

use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::{Generator, unsupported};
use crate::map::map;
use crate::recorder::{Index, Recorder, View, div_rem};
use crate::tensor::Tensor;
use crate::{scalar, storage};

pub(crate) fn scatter(
    g: &mut Generator,
    combine: Option<Combine>,
    inputs: &[Tensor],
    output: &Tensor,
) -> Result<(), Error> {
    if combine.is_some() && output.dtype().size() > 4 {
        return Err(unsupported("scatter", "64-bit atomics", g.target));
    }
    if let [data, _, _] = inputs {
        map(g, &Formula::reading(data), output)?;
    }
    let (positions, updates) = (&inputs[inputs.len() - 2], &inputs[inputs.len() - 1]);
    let (shape, count) = (positions.shape(), positions.layout.elements());
    if count == 0 {
        return Ok(());
    }
    let axes = Axes::merging(shape, 0..shape.len(), &[], &[positions, updates]);
    let flat = Axes::merging(output.shape(), 0..output.shape().len(), &[], &[output]);

    let k = g.kernel("scatter");
    let (positions, updates) =
        (k.reading(&axes.tensor(positions)), k.reading(&axes.tensor(updates)));
    let (len, output) = (k.size(output.layout.elements()), k.writing(&flat.tensor(output)));
    let (item, grid) = (k.global_id(0), k.grid(&axes.shape(shape)));
    k.when(item.less(k.size(count)), || {
        let at = grid.coordinates(item);
        let (position, update) = (positions.load(&at, 1)[0].typed(), updates.load(&at, 1)[0]);
        k.when(position.greater_or_equal(0) & position.less(len), || match combine {
            None => output.store(&[position], &[update]),
            Some(how) => {
                change_atomically(&k, &output, position, |old| scalar::combine(how, old, update));
            }
        });
    });
    g.launch(&k, count.div_ceil(k.group_size()))
}

/// Swaps the 32-bit word that holds the element, until no other work-item got in between.
fn change_atomically<'k>(
    k: &'k Recorder,
    tensor: &View<'k>,
    position: Index<'k>,
    change: impl Fn(Value<'k>) -> Value<'k>,
) {
    let (dtype, stored) = (tensor.dtype(), tensor.base.element());
    let (word, place) = div_rem(tensor.position(&[position]), 4 / dtype.size());
    let (word, shift) = (tensor.base.cast::<u32>().at(word), (place * (8 * dtype.size())).cast());
    let mask = k.constant(u32::MAX >> (32 - 8 * dtype.size())) << shift;
    let seen = k.variable(word.atomic_add(0));
    k.repeat_while(|| {
        let expected = seen.get();
        let old = (expected >> shift).cast_to(stored.unsigned()).bitcast_to(stored);
        let new = storage::narrow(dtype, change(storage::widen(dtype, old)));
        let new = new.bitcast_to(stored.unsigned()).cast_to(Element::U32).typed::<u32>() << shift;
        seen.set(word.compare_exchange(expected, expected & !mask | new));
        seen.get().not_equal(expected)
    });
}
