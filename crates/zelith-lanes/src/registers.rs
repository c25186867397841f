//! The registers of one sub-group.

/// Lanes are stored and computed in runs of this many, which the compiler vectorises.
const RUN: usize = 8;

/// An index into a sub-group's registers.
pub type Register = u32;

#[derive(Default)]
pub(crate) struct Registers {
    slots: Vec<[u64; RUN]>,
    /// Runs in one register.
    runs: usize,
    /// The lanes that instructions write, one bit for each.
    pub active: u32,
}

impl Registers {
    /// Makes room for `count` registers of `lanes` each.
    pub fn resize(&mut self, count: u32, lanes: usize) {
        self.runs = lanes / RUN;
        self.slots.resize(self.slots.len().max(count as usize * self.runs), [0; RUN]);
    }

    #[inline(always)]
    fn lanes(&self, register: Register) -> &[u64] {
        self.slots[register as usize * self.runs..][..self.runs].as_flattened()
    }

    /// One bit for each lane, active or not, in which `register` is not 0.
    #[inline(always)]
    pub fn nonzero(&self, register: Register) -> u32 {
        self.lanes(register)
            .iter()
            .rev()
            .fold(0, |lanes, &value| lanes << 1 | u32::from(value != 0))
    }

    /// Each active lane takes the `value` of the lane that it names.
    #[inline(always)]
    pub fn shuffle(&mut self, result: Register, value: Register, lane: Register) {
        for run in 0..self.runs {
            let values = self.lanes(value);
            let sources = &self.slots[lane as usize * self.runs + run];
            let taken =
                std::array::from_fn(|lane| values[sources[lane] as usize & (values.len() - 1)]);
            self.set(result, run, taken);
        }
    }

    pub fn fill(&mut self, register: Register, value: impl Fn(usize) -> u64) {
        let lanes = self.slots[register as usize * self.runs..][..self.runs].as_flattened_mut();
        lanes.iter_mut().enumerate().for_each(|(lane, slot)| *slot = value(lane));
    }

    /// Applies `scalar` to the operands of each active lane, and keeps the low `bits` of it.
    #[inline(always)]
    pub fn map(
        &mut self,
        result: Register,
        bits: u32,
        operands: [Register; 3],
        scalar: impl Fn(u64, u64, u64) -> u64,
    ) {
        let mask = u64::MAX >> (64 - bits);
        for run in 0..self.runs {
            let [a, b, c] =
                operands.map(|register| &self.slots[register as usize * self.runs + run]);
            let mut values = [0; RUN];
            for lane in 0..RUN {
                values[lane] = scalar(a[lane], b[lane], c[lane]) & mask;
            }
            self.set(result, run, values);
        }
    }

    #[inline(always)]
    fn set(&mut self, register: Register, run: usize, values: [u64; RUN]) {
        let (slots, active) = (
            &mut self.slots[register as usize * self.runs + run],
            (self.active >> (run * RUN)) as u8,
        );
        match active {
            u8::MAX => *slots = values,
            _ => blend(slots, &values, active),
        }
    }

    /// Calls `visit` with all registers, and with a function that finds one lane's slot among them.
    #[inline(always)]
    pub fn each_active(&mut self, mut visit: impl FnMut(&mut [u64], &dyn Fn(Register) -> usize)) {
        let (lanes, active, registers) =
            (self.runs * RUN, self.active, self.slots.as_flattened_mut());
        for lane in (0..lanes).filter(|lane| active >> lane & 1 == 1) {
            visit(registers, &|register| register as usize * lanes + lane);
        }
    }
}

#[inline(never)]
fn blend(slots: &mut [u64; RUN], values: &[u64; RUN], active: u8) {
    (0..RUN).filter(|lane| active >> lane & 1 == 1).for_each(|lane| slots[lane] = values[lane]);
}
