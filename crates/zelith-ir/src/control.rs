//! Branches, loops, and the variables that carry values out of them.

use std::marker::PhantomData;

use spirv::Op;

use crate::emit::Id;
use crate::types::Type;
use crate::value::{conform, index};
use crate::{Dynamic, Element, Kernel, Kind, Operand, Value};

/// A value that can change, and so can leave a branch or be carried round a loop.
///
/// ```
/// # use zelith_ir::{Kernel, Target};
/// let k = Kernel::new("total", &Target::named("bmg")?, [16, 1, 1], 16);
/// let (values, total, len) = (k.input::<f32>(), k.output::<f32>(), k.argument::<i32>());
/// let sum = k.variable(k.constant(0.0f32));
/// k.for_range(k.lane(), len, 16, |i| sum.update(|sum| sum + values.at(i).load()));
/// let sum = k.subgroup_sum(sum.get());
/// k.when(k.lane().equal(0), || total.store(sum));
/// k.finish()?;
/// # Ok::<(), zelith_ir::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Variable<'k, T = Dynamic> {
    k: &'k Kernel,
    id: Id,
    ty: Type,
    kind: PhantomData<T>,
}

impl<'k, T: Kind> Variable<'k, T> {
    /// Its value now.
    pub fn get(self) -> Value<'k, T> {
        self.k.compute(Op::Load, self.ty, &[self.id])
    }

    /// Gives it a new value.
    pub fn set(self, value: impl Operand<'k, T>) {
        self.k.statement(Op::Store, &[self.id, conform(self.k, value, self.ty).id()]);
    }

    /// Replaces its value by a function of it.
    pub fn update(self, change: impl FnOnce(Value<'k, T>) -> Value<'k, T>) {
        self.set(change(self.get()));
    }
}

impl Kernel {
    /// A variable that starts as `initial`.
    pub fn variable<'k, T: Kind>(&'k self, initial: Value<'k, T>) -> Variable<'k, T> {
        let ty = self.type_id(initial.ty);
        let id = self.emitter().private(ty);
        let variable = Variable { k: self, id, ty: initial.ty, kind: PhantomData };
        variable.set(initial);
        variable
    }

    /// Runs `body` in the work-items where `condition` holds.
    pub fn when(&self, condition: Value<'_, bool>, body: impl FnOnce()) {
        let [inside, after] = self.labels();
        self.branch_on(condition, inside, after);
        self.region(inside, after, body);
        self.statement(Op::Label, &[after]);
    }

    /// Runs `yes` where `condition` holds, and `no` elsewhere.
    pub fn either(&self, condition: Value<'_, bool>, yes: impl FnOnce(), no: impl FnOnce()) {
        let [first, second, after] = self.labels();
        self.branch_on(condition, first, second);
        self.region(first, after, yes);
        self.region(second, after, no);
        self.statement(Op::Label, &[after]);
    }

    /// Runs `body`, and again for as long as it gives true.
    pub fn repeat_while<'k>(&'k self, body: impl FnOnce() -> Value<'k, bool>) {
        let [inside, after] = self.labels();
        self.statement(Op::Branch, &[inside]);
        self.enter(inside);
        self.branch_on(body(), inside, after);
        self.regions.borrow_mut().pop();
        self.statement(Op::Label, &[after]);
    }

    /// Runs `body` for `start`, `start + step` and so on, below `end`. `step` is positive.
    pub fn for_range<'k>(
        &'k self,
        start: impl Operand<'k, i32>,
        end: impl Operand<'k, i32>,
        step: impl Operand<'k, i32>,
        body: impl FnOnce(Value<'k, i32>),
    ) {
        let (start, end, step) = (index(self, start), index(self, end), index(self, step));
        self.check(step.known.is_none_or(|step| step > 0), "a loop's step is not positive");
        // Testing before the addition keeps a loop that ends near `i32::MAX` from wrapping.
        let (counter, last) = (self.variable(start), end - step);
        self.when(start.less(end), || {
            self.repeat_while(|| {
                let now = counter.get();
                body(now);
                counter.set(now + step);
                now.less(last)
            });
        });
    }

    fn labels<const N: usize>(&self) -> [Id; N] {
        std::array::from_fn(|_| self.emitter().fresh())
    }

    fn branch_on(&self, condition: Value<'_, bool>, yes: Id, no: Id) {
        self.statement(Op::BranchConditional, &[condition.id_as(self, Element::Bool), yes, no]);
    }

    fn enter(&self, label: Id) {
        self.statement(Op::Label, &[label]);
        self.regions.borrow_mut().push(label);
    }

    fn region(&self, label: Id, after: Id, body: impl FnOnce()) {
        self.enter(label);
        body();
        self.regions.borrow_mut().pop();
        self.statement(Op::Branch, &[after]);
    }
}
