//! Running totals. Work-groups may not wait for each other, so a long row takes three steps:
//! the total of each tile, a scan of those, and each tile again from its starting total.

use zelith_ir::{Error, Value};
use zelith_ops::Combine;

use super::team::Team;
use crate::axes::Axes;
use crate::generator::Generator;
use crate::recorder::{Index, Recorder, div_rem};
use crate::tensor::{Tensor, vector_width};
use crate::{scalar, storage};

/// Vectors for each work-item in a tile.
const ROUNDS: usize = 4;

pub(crate) fn scan(
    g: &mut Generator,
    how: Combine,
    exclusive: bool,
    input: &Tensor,
    output: &Tensor,
) -> Result<(), Error> {
    let (shape, last) = (input.shape(), input.shape().len() - 1);
    let axes = Axes::merging(shape, 0..last, &[], &[input, output]).then(&Axes::keeping([last]));
    let (input, output) = (axes.tensor(input), axes.tensor(output));
    let (len, rows) = (shape[last], input.layout.elements() / shape[last]);
    let strided = input.layout.strides.last().is_some_and(|stride| stride.unsigned_abs() > 1);
    if len < g.lanes() || (strided && rows >= g.target.cores * g.group_size()) {
        return scan_serially(g, how, exclusive, &input, &output);
    }

    let width = vector_width([&input]).min(4);
    let team = if len <= g.lanes() * ROUNDS * width { g.lanes() } else { g.group_size() };
    let tiles =
        Tiles { how, input: &input, team, width, count: len.div_ceil(team * ROUNDS * width) };
    let mut starts = None;
    if tiles.count > 1 {
        let shape = [tiles.outer_shape(), &[tiles.count]].concat();
        let [totals, scanned] = [(); 2].map(|()| g.scratch(input.dtype().computed_as(), &shape));
        tiles.write_totals(g, &totals)?;
        scan(g, how, true, &totals, &scanned)?;
        starts = Some(scanned);
    }
    tiles.write_scan(g, exclusive, starts.as_ref(), &output)
}

fn scan_serially(
    g: &mut Generator,
    how: Combine,
    exclusive: bool,
    input: &Tensor,
    output: &Tensor,
) -> Result<(), Error> {
    let (outer, len) = input.shape().split_at(input.shape().len() - 1);
    let rows = outer.iter().product();
    let k = g.kernel("scan_serial");
    let (team, input, output) = (Team::new(&k, 1), k.reading(input), k.writing(output));
    team.among(rows, || {
        let row = k.grid(outer).coordinates(team.number);
        let total = k.variable(scalar::identity(&k, how, storage::computed_as(input.dtype())));
        k.for_range(0, k.size(len[0]), 1, |i| {
            let (at, before) = ([row.as_slice(), &[i]].concat(), total.get());
            total.set(scalar::combine(how, before, input.load(&at, 1)[0]));
            output.store(&at, &[if exclusive { before } else { total.get() }]);
        });
    });
    g.launch(&k, team.groups(rows))
}

/// Each row cut into `count` tiles, one for each team.
struct Tiles<'a> {
    how: Combine,
    input: &'a Tensor,
    team: usize,
    width: usize,
    count: usize,
}

/// One of a work-item's vectors. Past the row's end it holds the identity.
struct Vector<'k> {
    at: Vec<Index<'k>>,
    inside: Value<'k, bool>,
    values: Vec<Value<'k>>,
}

impl Tiles<'_> {
    fn outer_shape(&self) -> &[usize] {
        &self.input.shape()[..self.input.shape().len() - 1]
    }

    fn teams(&self) -> usize {
        self.outer_shape().iter().product::<usize>() * self.count
    }

    fn identity<'k>(&self, k: &'k Recorder) -> Value<'k> {
        scalar::identity(k, self.how, storage::computed_as(self.input.dtype()))
    }

    /// The tile's coordinates among the tiles, and this work-item's share of it. Each sub-group
    /// has a stretch of the tile, and reads it a vector per lane at a time.
    fn read<'k>(&self, k: &'k Recorder, team: &Team<'k>) -> (Vec<Index<'k>>, Vec<Vector<'k>>) {
        let (input, lanes, outer) = (k.reading(self.input), k.subgroup_size(), self.outer_shape());
        let tile = k.grid(&[outer, &[self.count]].concat()).coordinates(team.number);
        let (subgroup, lane) = div_rem(team.member, lanes);
        let first = (tile[outer.len()] * self.team + subgroup * lanes) * ROUNDS + lane;
        let vectors = k.size(self.input.shape()[outer.len()] / self.width);
        let read = |round: usize| {
            let vector = first + round * lanes;
            let at = [&tile[..outer.len()], &[vector.min(vectors - 1) * self.width]].concat();
            let (inside, values) = (vector.less(vectors), input.load(&at, self.width));
            let values = values.iter().map(|&x| inside.select(x, self.identity(k))).collect();
            Vector { at, inside, values }
        };
        let share = (0..ROUNDS).map(read).collect();
        (tile, share)
    }

    fn write_totals(&self, g: &mut Generator, totals: &Tensor) -> Result<(), Error> {
        let k = g.kernel("scan_totals");
        let team = Team::new(&k, self.team);
        team.among(self.teams(), || {
            let (tile, share) = self.read(&k, &team);
            let values = share.into_iter().flat_map(|vector| vector.values);
            let mine = values.fold(self.identity(&k), |a, b| scalar::combine(self.how, a, b));
            let total = team.total(self.how, mine);
            k.when(team.member.equal(0), || k.writing(totals).store(&tile, &[total]));
        });
        g.launch(&k, team.groups(self.teams()))
    }

    fn write_scan(
        &self,
        g: &mut Generator,
        exclusive: bool,
        starts: Option<&Tensor>,
        output: &Tensor,
    ) -> Result<(), Error> {
        let k = g.kernel("scan");
        let (team, identity) = (Team::new(&k, self.team), self.identity(&k));
        let combine = |a, b| scalar::combine(self.how, a, b);
        team.among(self.teams(), || {
            let (tile, mut share) = self.read(&k, &team);
            let mut start = starts.map_or(identity, |starts| k.reading(starts).load(&tile, 1)[0]);

            let mut stretch_total = identity;
            for vector in &mut share {
                let mine = vector.values.iter().copied().reduce(combine).unwrap_or(identity);
                let (lanes_before, all_lanes) = self.across_lanes(&k, mine);
                let mut total = combine(stretch_total, lanes_before);
                for x in &mut vector.values {
                    let before = total;
                    total = combine(before, *x);
                    *x = if exclusive { before } else { total };
                }
                stretch_total = combine(stretch_total, all_lanes);
            }
            if team.size > k.subgroup_size() {
                let stretches = team.exchange(&[stretch_total], &[identity])[0];
                let before = k.shuffle(self.across_lanes(&k, stretches).0, k.subgroup_id());
                start = combine(start, before);
            }

            let output = k.writing(output);
            for Vector { at, inside, values } in share {
                let values: Vec<_> = values.into_iter().map(|x| combine(start, x)).collect();
                k.when(inside, || output.store(&at, &values));
            }
        });
        g.launch(&k, team.groups(self.teams()))
    }

    /// The total of the lanes below this one, and that of all lanes.
    fn across_lanes<'k>(&self, k: &'k Recorder, x: Value<'k>) -> (Value<'k>, Value<'k>) {
        let (lane, lanes) = (k.lane(), k.subgroup_size());
        let below = |x: Value<'k>, distance: usize| {
            let other = k.shuffle(x, (lane - distance) & (lanes - 1));
            lane.greater_or_equal(distance).select(other, self.identity(k))
        };
        let through = (0..lanes.ilog2())
            .fold(x, |total, bit| scalar::combine(self.how, below(total, 1 << bit), total));
        (below(through, 1), k.broadcast(through, lanes - 1))
    }
}
