//! One hardware thread: a sub-group.

use super::registers::{POISON, Registers};
use crate::dispatch::Dispatch;
use crate::isa::{file, low_lanes};

pub struct Thread {
    /// Its place in the work-group.
    pub index: usize,
    pub registers: Registers,
    /// The integer accumulator with the bits above 32 that only `mach` can see.
    pub wide_accumulator: [i64; 64],
    /// Lanes that have stopped, and the instruction at which each set resumes.
    pub parked: Vec<(usize, u32)>,
    /// The barriers that it has arrived at, and how often each had completed by then.
    pub arrivals: Vec<(u8, u64)>,
    /// For spills, and private variables.
    pub scratch: Vec<u8>,
    pub private: Vec<u8>,
}

impl Thread {
    pub fn new(index: usize, dispatch: &Dispatch) -> Self {
        Self {
            index,
            registers: Registers::default(),
            wide_accumulator: [-1; 64],
            parked: Vec::new(),
            arrivals: Vec::new(),
            scratch: vec![0; dispatch.scratch_bytes],
            private: vec![0; dispatch.private_bytes],
        }
    }

    pub fn start(&mut self, dispatch: &Dispatch, group_id: [u32; 3]) {
        dispatch.start_thread(&mut self.registers, group_id, self.index);
        self.wide_accumulator.fill(-1);
        self.parked.clear();
        self.arrivals.clear();
        self.scratch.fill(POISON);
        self.private.fill(POISON);
    }

    pub fn is_running(&self) -> bool {
        self.registers.running() != 0
    }

    /// Stops `lanes` until the thread reaches that instruction.
    pub fn park(&mut self, lanes: u32, until: usize) {
        self.registers.set_running(self.registers.running() & !lanes);
        match self.parked.iter_mut().find(|(place, _)| *place == until) {
            Some((_, waiting)) => *waiting |= lanes,
            None if lanes != 0 => self.parked.push((until, lanes)),
            None => {}
        }
    }

    pub fn parked_at(&self, instruction: usize) -> u32 {
        self.parked.iter().find(|(place, _)| *place == instruction).map_or(0, |&(_, lanes)| lanes)
    }

    #[inline]
    pub fn resume(&mut self, instruction: usize) {
        if let Some(index) = self.parked.iter().position(|(place, _)| *place == instruction) {
            let (_, lanes) = self.parked.swap_remove(index);
            self.registers.set_running(self.registers.running() | lanes);
        }
    }
}

impl Dispatch<'_> {
    /// Fills `r0`, the local ids after it, and the inline arguments after those.
    fn start_thread(&self, registers: &mut Registers, group_id: [u32; 3], thread: usize) {
        let (info, register_bytes) = (&self.kernel.info, self.kernel.gpu.register_bytes());
        let lanes = info.execution_env.simd_size;
        registers.poison(info.execution_env.grf_count * register_bytes);

        let mut header = [0u32; 16];
        [header[1], header[6], header[7]] = group_id;
        header[2] = (self.threads_per_group() << 24 | thread) as u32;
        header[4] = thread as u32;
        registers.bytes[..register_bytes]
            .copy_from_slice(&bytemuck::bytes_of(&header)[..register_bytes]);

        let id_bytes: usize = info.per_thread_payload_arguments.iter().map(|it| it.size).sum();
        let (axis_bytes, first_item) = (register_bytes.max(2 * lanes), thread * lanes);
        let axes = (id_bytes / axis_bytes).min(3);
        let [width, height, _] = self.launch.group_size.map(|size| size as usize);
        for lane in 0..lanes {
            let item = first_item + lane;
            let ids = [item % width, item / width % height, item / width / height];
            for (axis, &id) in ids[..axes].iter().enumerate() {
                registers.set(register_bytes + axis * axis_bytes + 2 * lane, id as u16);
            }
        }
        registers.bytes[register_bytes + axes * axis_bytes..][..self.inline.len()]
            .copy_from_slice(&self.inline);

        let running = low_lanes(lanes.min(self.work_items() - first_item));
        registers.set(file::DISPATCH_MASK, running);
        registers.set(file::EXECUTION_MASK, running);
    }
}
