//! One hardware thread: a sub-group.

use super::Dispatch;
use super::registers::{POISON, Registers};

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
