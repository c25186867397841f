//! Work-items that share a row: one alone, a sub-group, or a whole work-group.

use zelith_ir::{Element, Value};
use zelith_ops::Combine;

use crate::recorder::{Index, Recorder, div_rem};
use crate::scalar;

pub(super) struct Team<'k> {
    k: &'k Recorder,
    pub size: usize,
    /// Which team of the launch this is.
    pub number: Index<'k>,
    /// This work-item's place in it.
    pub member: Index<'k>,
}

impl<'k> Team<'k> {
    pub fn new(k: &'k Recorder, size: usize) -> Self {
        let (number, member) = if size == 1 {
            (k.global_id(0), k.fixed(0))
        } else {
            let (team, subgroup) = div_rem(k.subgroup_id(), size / k.subgroup_size());
            let member = subgroup * k.subgroup_size() + k.lane();
            (k.group_id(0) * (k.group_size() / size) + team, member)
        };
        Self { k, size, number, member }
    }

    /// The work-groups that hold `teams` teams.
    pub fn groups(&self, teams: usize) -> usize {
        teams.div_ceil(self.k.group_size() / self.size)
    }

    /// Runs `body` in the first `teams` teams.
    pub fn among(&self, teams: usize, body: impl FnOnce()) {
        if self.size == self.k.group_size() {
            body();
        } else {
            self.k.when(self.number.less(self.k.size(teams)), body);
        }
    }

    /// The members' values combined, for every member.
    pub fn total(&self, how: Combine, x: Value<'k>) -> Value<'k> {
        let k = self.k;
        let identity = scalar::identity(k, how, x.element());
        self.fold(&[x], &[identity], |x| {
            if how == Combine::Sum && x[0].element() != Element::Bool {
                vec![k.subgroup_sum(x[0])]
            } else {
                self.butterfly(x, |a, b| vec![scalar::combine(how, a[0], b[0])])
            }
        })[0]
    }

    /// The members' largest value, passing over NaN.
    pub fn max_number(&self, x: Value<'k>) -> Value<'k> {
        let identity = scalar::identity(self.k, Combine::Max, x.element());
        self.fold(&[x], &[identity], |x| vec![self.k.subgroup_max(x[0])])[0]
    }

    /// Folds tuples across the team, given how to fold them across a sub-group.
    pub fn fold(
        &self,
        x: &[Value<'k>],
        identity: &[Value<'k>],
        across_lanes: impl Fn(&[Value<'k>]) -> Vec<Value<'k>>,
    ) -> Vec<Value<'k>> {
        if self.size == 1 {
            return x.to_vec();
        }
        let partial = across_lanes(x);
        if self.size == self.k.subgroup_size() {
            return partial;
        }
        across_lanes(&self.exchange(&partial, identity))
    }

    /// Gives lane `i` the values of sub-group `i`, and lanes past the last sub-group `padding`.
    pub fn exchange(&self, x: &[Value<'k>], padding: &[Value<'k>]) -> Vec<Value<'k>> {
        let k = self.k;
        let subgroups = self.size / k.subgroup_size();
        let held =
            |x: &Value| if x.element() == Element::Bool { Element::U32 } else { x.element() };
        let slots: Vec<_> = x.iter().map(|x| k.local_of(held(x), subgroups)).collect();
        k.when(k.lane().equal(0), || {
            for (slots, x) in slots.iter().zip(x) {
                slots.at(k.subgroup_id()).store(x.cast_to(slots.element()));
            }
        });
        k.barrier();
        let (lane, last) = (k.lane(), subgroups - 1);
        let read = slots.iter().zip(padding).map(|(slots, &padding)| {
            let value = slots.at(lane.min(last)).load().cast_to(padding.element());
            lane.less_or_equal(last).select(value, padding)
        });
        read.collect()
    }

    /// Folds tuples across the sub-group with a commutative `combine`.
    pub fn butterfly(
        &self,
        x: &[Value<'k>],
        combine: impl Fn(&[Value<'k>], &[Value<'k>]) -> Vec<Value<'k>>,
    ) -> Vec<Value<'k>> {
        (0..self.k.subgroup_size().ilog2()).fold(x.to_vec(), |mine, bit| {
            let other: Vec<_> = mine.iter().map(|&x| self.k.shuffle_xor(x, 1 << bit)).collect();
            combine(&mine, &other)
        })
    }
}
