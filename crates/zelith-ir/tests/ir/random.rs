//! Whatever the builder accepts is valid SPIR-V, which even an old compiler reads.

use fastrand::Rng;
use zelith_ir::Element::{Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use zelith_ir::{Access, Element, Error, Kernel, Module, Target, Value};
use zelith_rigs::Rig;
use zelith_runtime::{Context, Device};

const ELEMENTS: [Element; 12] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64];

struct Program<'k> {
    k: &'k Kernel,
    rng: Rng,
    /// Whether operands are taken as they come, so that most programs are wrong.
    careless: bool,
    values: Vec<Value<'k>>,
}

impl<'k> Program<'k> {
    fn any(&mut self) -> Value<'k> {
        self.values[self.rng.usize(..self.values.len())]
    }

    fn value(&mut self, element: Element, width: usize) -> Value<'k> {
        let x = self.any();
        if self.careless && self.rng.u8(..24) == 0 {
            return x;
        }
        let x = if x.width() == width {
            x
        } else {
            x.component(self.rng.usize(..x.width())).splat(width)
        };
        x.cast_to(element)
    }

    fn element(&mut self, wanted: fn(&Element) -> bool) -> Element {
        let all = self.careless && self.rng.u8(..24) == 0;
        let exists = |element: &Element| *element != F64 || self.k.target().fp64;
        let choices: Vec<Element> = ELEMENTS
            .into_iter()
            .filter(|element| exists(element) && (all || wanted(element)))
            .collect();
        choices[self.rng.usize(..choices.len())]
    }

    fn operands<const N: usize>(&mut self, wanted: fn(&Element) -> bool) -> [Value<'k>; N] {
        let (element, width) = (self.element(wanted), [1, 1, 2, 3, 4, 8, 16][self.rng.usize(..7)]);
        std::array::from_fn(|_| self.value(element, width))
    }

    fn arithmetic(&mut self) -> Value<'k> {
        let choice = self.rng.usize(..8);
        match self.rng.u8(..4) {
            0 => {
                let [a, b, c] = self.operands(|element| *element != Bool);
                [a + b, a - 1, a * b, a / b, a % b, -a.abs(), a.min(b).max(c), a.mul_add(b, c)]
                    [choice]
            }
            1 => {
                let [a, b] = self.operands(|element| element.is_integer());
                [
                    a & b,
                    a | b,
                    a ^ b,
                    !a,
                    a << b,
                    a >> 2,
                    a.mul_high(b),
                    a.less_or_equal(b).dynamic(),
                ][choice]
            }
            2 => {
                let [a, b] = self.operands(|element| element.is_float());
                [
                    a.exp(),
                    a.fast_exp2(),
                    a.erf(),
                    a.powf(b),
                    a.rsqrt(),
                    a.fmod(b),
                    a.is_nan().dynamic(),
                    a.floor(),
                ][choice]
            }
            _ => {
                let [a, b] = self.operands(|_| true);
                let (same, [x]) = (a.equal(b), self.operands(|element| element.is_float()));
                let logic = !same ^ (x.component(0).is_nan() | same.component(0)).splat(a.width());
                [same.select(a, b), a.not_equal(b).dynamic(), logic.dynamic()][choice % 3]
            }
        }
    }

    fn memory(&mut self) -> Value<'k> {
        let (k, element, width) =
            (self.k, self.element(|element| *element != Bool), 1 << self.rng.usize(..5));
        let memory = if self.rng.bool() {
            k.buffer(element, Access::Write)
        } else {
            k.local_of(element, 64)
        };
        let address = memory.at(self.value(I32, 1).typed::<i32>());
        address.store(self.value(element, width));
        match self.rng.u8(..4) {
            0 => {
                let word = address.cast::<i32>();
                word.compare_exchange(word.atomic_min(1), word.atomic_max(2)).dynamic()
            }
            1 => address.cast_to(U16).block_read(width.min(8)),
            2 => address.load_vector(width.min(2)).bitcast_to(U8),
            _ => address.or_else(self.value(Bool, 1).typed(), memory).load_vector(width),
        }
    }

    fn block(&mut self, depth: usize) {
        let (k, outside) = (self.k, self.values.len());
        for _ in 0..self.rng.usize(1..8) {
            let [x, y] = self.operands(|element| *element != Bool);
            let value = match self.rng.u8(..if depth < 3 { 9 } else { 6 }) {
                0 => self.memory(),
                1 => [k.subgroup_sum(x), k.subgroup_max(x), k.broadcast(x, 1), k.shuffle_xor(x, 2)]
                    [self.rng.usize(..4)],
                2..6 => self.arithmetic(),
                kind => {
                    let (variable, condition) =
                        (k.variable(x), self.value(Bool, 1).typed::<bool>());
                    let mut body = || {
                        self.block(depth + 1);
                        variable.update(|x| x + y);
                    };
                    match kind {
                        6 => k.either(condition, body, || k.barrier()),
                        7 => k.for_range(0, k.global_id(1), 3, |_| body()),
                        _ => k.repeat_while(|| {
                            body();
                            condition
                        }),
                    }
                    variable.get()
                }
            };
            self.values.push(value);
        }
        if !self.careless || self.rng.u8(..8) != 0 {
            self.values.truncate(outside);
        }
    }
}

fn random_module(target: &Target, seed: u64, careless: bool) -> Result<Module, Error> {
    let k = Kernel::new("random", target, [32, 2, 1], 16);
    let values = vec![
        k.lane().dynamic(),
        k.argument::<f32>().dynamic(),
        k.specialization_constant(0, 3u64).dynamic(),
    ];
    Program { k: &k, rng: Rng::with_seed(seed), careless, values }.block(0);
    k.finish()
}

#[test]
fn random_programs_build_with_debian_12s_compiler() {
    Rig::debian_12().run(|| {
        let context = Context::new(&Device::preferred().unwrap()).unwrap();
        for seed in 0..60 {
            println!("seed {seed}");
            let module = random_module(&Target::named("acm-g10").unwrap(), seed, false).unwrap();
            context.module(module.spirv()).unwrap();
        }
    });
}

#[test]
fn random_programs_pass_the_validator() {
    let target = Target::named("bmg").unwrap();
    let mut refused = 0;
    for seed in 0..400 {
        let careless = seed % 2 == 1;
        match random_module(&target, seed, careless) {
            Ok(module) => zelith_rigs::try_spirv_val(module.spirv())
                .unwrap_or_else(|error| panic!("seed {seed}: {error}")),
            Err(_) if careless => refused += 1,
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!((20..190).contains(&refused), "{refused} of 200 careless programs were refused");
}
