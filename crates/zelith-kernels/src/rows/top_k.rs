//! Top-k: tiles are sorted in local memory, then merged in pairs, never keeping more than k.
//!
//! Entries are pairs of a sort key and a position, so no two are equal and ties keep their order.

use zelith_ir::{Element, Error, Value};
use zelith_ops::DType;

use crate::axes::Axes;
use crate::generator::Generator;
use crate::recorder::{Index, Recorder, View, div_rem};
use crate::tensor::Tensor;
use crate::{scalar, storage};

type Entry<'k> = [Value<'k>; 2];

fn precedes<'k>(
    [key, position]: Entry<'k>,
    [other_key, other_position]: Entry<'k>,
) -> Value<'k, bool> {
    key.less(other_key) | (key.equal(other_key) & position.less(other_position))
}

pub(crate) fn top_k(
    g: &mut Generator,
    largest: bool,
    input: &Tensor,
    [values, indices]: [&Tensor; 2],
) -> Result<(), Error> {
    let (shape, last) = (input.shape(), input.shape().len() - 1);
    let outer = Axes::merging(shape, 0..last, &[], &[input, values, indices]);
    let axes = outer.then(&Axes::keeping([last]));
    let sort = Sort {
        outer: outer.shape(shape),
        wanted: values.shape()[last],
        key: if input.dtype().size() == 8 { DType::U64 } else { DType::U32 },
        input: axes.tensor(input),
        outputs: [values, indices].map(|tensor| axes.tensor(tensor)),
    };
    if shape[last] <= g.group_size() && sort.outer.iter().product::<usize>() <= g.target.cores {
        return sort.rank(g, largest, shape[last]);
    }
    let mut runs = sort.sort_tiles(g, largest, shape[last])?;
    while let Some(shorter) = runs {
        runs = sort.merge(g, &shorter)?;
    }
    Ok(())
}

struct Sort {
    outer: Vec<usize>,
    wanted: usize,
    key: DType,
    input: Tensor,
    outputs: [Tensor; 2],
}

/// Keys and positions, of shape `[outer.., count, len]`. Short runs end in padding that sorts last.
struct Runs {
    entries: [Tensor; 2],
    count: usize,
    len: usize,
}

impl Sort {
    /// Room for `count` runs, or none if the one run is the result.
    fn runs(&self, g: &mut Generator, count: usize, len: usize) -> Option<Runs> {
        let shape = [self.outer.as_slice(), &[count, len]].concat();
        let mut scratch = |dtype| g.scratch(dtype, &shape);
        (count > 1).then(|| Runs { entries: [self.key, DType::U32].map(&mut scratch), count, len })
    }

    /// Writes `entry` at `place` of the run whose coordinates are `run`.
    fn write<'k>(
        &self,
        k: &'k Recorder,
        runs: Option<&Runs>,
        run: &[Index<'k>],
        place: Index<'k>,
        entry: Entry<'k>,
    ) {
        if let Some(runs) = runs {
            for (tensor, part) in runs.entries.iter().zip(entry) {
                k.writing(tensor).store(&[run, &[place]].concat(), &[part]);
            }
        } else {
            let at = |place| [&run[..self.outer.len()], &[place]].concat();
            let value = k.reading(&self.input).load(&at(entry[1].cast()), 1);
            k.writing(&self.outputs[0]).store(&at(place), &value);
            k.writing(&self.outputs[1]).store(&at(place), &[entry[1]]);
        }
    }

    /// For a few short rows, such as a token's scores of experts: each entry counts those that
    /// precede it. That is more work than sorting, but has one barrier.
    fn rank(&self, g: &mut Generator, largest: bool, len: usize) -> Result<(), Error> {
        const AT_ONCE: usize = 8;
        let items = len.next_power_of_two().max(g.lanes());
        let k = Recorder::new("top_k_rank", g.target, items, g.lanes());
        let (row, me) = (k.grid(&self.outer).coordinates(k.group_id(0)), k.local_id(0));
        let (inside, keys) =
            (me.less(k.size(len)), k.local_of(storage::stored_as(self.key), items));
        let x = k.reading(&self.input).load(&[&row[..], &[inside.select(me, 0)]].concat(), 1)[0];
        let mine = [inside.select(scalar::sort_key(x, largest), -1), me.cast::<u32>().dynamic()];
        keys.at(me).store(mine[0]);
        k.barrier();
        let place = k.variable(k.fixed(0));
        k.for_range(0, items, AT_ONCE, |first| {
            for at in (0..AT_ONCE).map(|i| first + i) {
                let is_ahead = precedes([keys.at(at).load(), at.cast::<u32>().dynamic()], mine);
                place.update(|place| is_ahead.select(place + 1, place));
            }
        });
        let place = place.get();
        k.when(place.less(k.size(self.wanted)), || self.write(&k, None, &row, place, mine));
        g.launch(&k, self.outer.iter().product())
    }

    fn sort_tiles(
        &self,
        g: &mut Generator,
        largest: bool,
        len: usize,
    ) -> Result<Option<Runs>, Error> {
        let tile = len.next_power_of_two().clamp(2 * g.lanes(), 4 * g.group_size());
        let (count, kept) = (len.div_ceil(tile), self.wanted.min(tile));
        let runs = self.runs(g, count, kept);

        let k = Recorder::new("top_k_sort", g.target, (tile / 2).min(g.group_size()), g.lanes());
        let (me, items, input) = (k.local_id(0), k.group_size(), k.reading(&self.input));
        let slots =
            [storage::stored_as(self.key), Element::U32].map(|element| k.local_of(element, tile));
        let get = |slot| slots.map(|slots| slots.at(slot).load());
        let put = |slot, [key, position]: [Value<'_>; 2]| {
            slots[0].at(slot).store(key);
            slots[1].at(slot).store(position);
        };
        let run = k.grid(&[self.outer.as_slice(), &[count]].concat()).coordinates(k.group_id(0));
        let (row, len) = (&run[..self.outer.len()], k.size(len));
        k.for_range(me, tile, items, |slot| {
            let position = (run[row.len()] * tile + slot).cast::<u32>();
            let inside = position.less(len.cast::<u32>());
            let x = input.load(&[row, &[inside.select(position.cast::<i32>(), 0)]].concat(), 1)[0];
            put(slot, [inside.select(scalar::sort_key(x, largest), -1), position.dynamic()]);
        });
        k.barrier();

        // A bitonic network.
        k.for_range(1, tile.ilog2() as usize + 1, 1, |stage| {
            k.for_range(0, stage, 1, |step| {
                let distance = k.fixed(1) << (stage - step - 1);
                k.for_range(me, tile / 2, items, |pair| {
                    let low = pair * 2 - (pair & (distance - 1));
                    let (first, second) = (get(low), get(low + distance));
                    k.when(precedes(second, first) ^ (low >> stage & 1).equal(1), || {
                        put(low, second);
                        put(low + distance, first);
                    });
                });
                k.barrier();
            });
        });
        k.for_range(me, k.size(kept), items, |slot| {
            self.write(&k, runs.as_ref(), &run, slot, get(slot))
        });
        g.launch(&k, self.outer.iter().product::<usize>() * count)?;
        Ok(runs)
    }

    /// Each entry finds its place by counting, in the neighbouring run, those that precede it.
    fn merge(&self, g: &mut Generator, from: &Runs) -> Result<Option<Runs>, Error> {
        let (count, kept) = (from.count.div_ceil(2), self.wanted.min(2 * from.len));
        let runs = self.runs(g, count, kept);
        let space = [self.outer.as_slice(), &[2 * count, from.len]].concat();
        let items: usize = space.iter().product();

        let k = g.kernel("top_k_merge");
        let entries: [View; 2] = from.entries.each_ref().map(|tensor| k.reading(tensor));
        let (item, last_run, len) = (k.global_id(0), k.size(from.count - 1), k.size(from.len));
        k.when(item.less(k.size(items)), || {
            let at = k.grid(&space).coordinates(item);
            let (row, run, place) = (&at[..self.outer.len()], at[at.len() - 2], at[at.len() - 1]);
            // An odd run out is paired with one of padding alone.
            let get = |run, place| {
                let at = [row, &[last_run.min(run), place]].concat();
                let real = last_run.greater_or_equal(run);
                entries.each_ref().map(|view| real.select(view.load(&at, 1)[0], -1))
            };
            let (mine, (pair, side)) = (get(run, place), div_rem(run, 2));
            let (low, high) = (k.variable(k.fixed(0)), k.variable(len));
            k.repeat_while(|| {
                let middle = low.get() + ((high.get() - low.get()) >> 1);
                let other = get(run ^ 1, middle);
                // Padding can tie, and then the left run goes first.
                let ahead = side.equal(1).select(!precedes(mine, other), precedes(other, mine));
                low.update(|low| ahead.select(middle + 1, low));
                high.update(|high| ahead.select(high, middle));
                low.get().less(high.get())
            });
            let place = place + low.get();
            k.when(place.less(k.size(kept)), || {
                self.write(&k, runs.as_ref(), &[row, &[pair]].concat(), place, mine);
            });
        });
        g.launch(&k, items.div_ceil(k.group_size()))?;
        Ok(runs)
    }
}
