//! Runs one work-group at a time.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use super::alu::LaneBuffers;
use super::barrier::Barriers;
use super::registers::POISON;
use super::thread::Thread;
use super::{control, matrix};
use crate::Step;
use crate::cost::{Measurement, Tally};
use crate::dispatch::Dispatch;
use crate::isa::{Instruction, Operation};

/// Instructions in one turn. A thread that spins on local memory must let the others run.
const TURN: u64 = 1 << 16;

pub struct Worker<'a> {
    pub dispatch: &'a Dispatch<'a>,
    pub tally: Tally,
    pub(super) local: Vec<u8>,
    /// The allocation that was touched last.
    pub(super) recent: usize,
    notes: BTreeSet<&'static str>,
    barriers: Barriers,
    buffers: LaneBuffers,
    threads: Vec<Thread>,
}

/// The instruction pointer of a thread, or of a fused pair.
#[derive(Clone, Copy)]
struct Cursor {
    next: usize,
    issued: u64,
    has_ended: bool,
}

enum Flow {
    To(usize),
    Blocked,
    Ended,
}

/// A problem, and the thread that met it.
type Failure = (String, usize);

impl<'a> Worker<'a> {
    pub fn new(dispatch: &'a Dispatch<'a>) -> Self {
        let threads = (0..dispatch.threads_per_group()).map(|index| Thread::new(index, dispatch));
        Self {
            dispatch,
            tally: Tally::default(),
            local: vec![0; dispatch.local_bytes],
            recent: 0,
            notes: BTreeSet::new(),
            barriers: Barriers::default(),
            buffers: LaneBuffers::default(),
            threads: threads.collect(),
        }
    }

    pub fn finish(self, mut measurement: Measurement) -> Measurement {
        measurement.notes = self.notes;
        measurement
    }

    /// For a written rule that Intel's own libraries break without harm.
    pub(super) fn break_rule(&mut self, rule: &'static str) -> Step {
        if !self.dispatch.options.is_foreign {
            return Err(rule.into());
        }
        self.notes.insert(rule);
        Ok(())
    }

    pub fn run(&mut self, group: u64) -> Step {
        let (dispatch, group_id) = (self.dispatch, self.dispatch.group_id(group));
        let mut threads = std::mem::take(&mut self.threads);
        threads.iter_mut().for_each(|thread| thread.start(dispatch, group_id));
        self.local.fill(POISON);
        self.barriers = Barriers::default();
        self.tally.executions.resize(dispatch.kernel.instructions.len(), 0);

        let width = if dispatch.kernel.is_fused() { 2 } else { 1 };
        let start = Cursor { next: dispatch.entry, issued: 0, has_ended: false };
        let mut cursors = vec![start; threads.len().div_ceil(width)];
        let explain = |cursor: &Cursor, (problem, thread): Failure| {
            let place = match dispatch.kernel.instructions.get(cursor.next) {
                Some(instruction) => format!("`{}` ({:#x})", instruction.text, instruction.offset),
                None => "the end of the code".to_owned(),
            };
            format!("{problem}, at {place}, in thread {thread} of work-group {group_id:?}")
        };
        while let Some(first) = cursors.iter().position(|cursor| !cursor.has_ended) {
            let mut has_moved = false;
            for (cursor, pair) in cursors.iter_mut().zip(threads.chunks_mut(width)) {
                let before = cursor.issued;
                self.take_turn(cursor, pair).map_err(|failure| explain(cursor, failure))?;
                has_moved |= cursor.issued > before;
            }
            if dispatch.has_failed.load(Relaxed) {
                break;
            }
            if !has_moved {
                let failure = ("a barrier never completes".to_owned(), first * width);
                return Err(explain(&cursors[first], failure));
            }
        }
        self.tally.longest_thread = cursors.iter().map(|cursor| cursor.issued).max().unwrap_or(0);
        self.threads = threads;
        Ok(())
    }

    fn take_turn(&mut self, cursor: &mut Cursor, pair: &mut [Thread]) -> Result<(), Failure> {
        let (code, last) = (&self.dispatch.kernel.instructions, cursor.issued + TURN);
        while !cursor.has_ended && cursor.issued < last && !self.dispatch.has_failed.load(Relaxed) {
            let here = cursor.next;
            let instruction =
                code.get(here).ok_or_else(|| ("it does not end".to_owned(), pair[0].index))?;
            let mut running = 0;
            for thread in pair.iter_mut() {
                thread.resume(here);
                running += u64::from(thread.is_running());
            }
            match self.execute(instruction, here, pair)? {
                Flow::To(next) => cursor.next = next,
                Flow::Blocked => break,
                Flow::Ended => cursor.has_ended = true,
            }
            cursor.issued += 1;
            // The hardware also passes through joins with no lane running.
            self.tally.issue(instruction, here, running.max(1), pair.len() as u64);
        }
        Ok(())
    }

    #[inline]
    fn execute(
        &mut self,
        instruction: &Instruction,
        here: usize,
        pair: &mut [Thread],
    ) -> Result<Flow, Failure> {
        let (dispatch, lanes, first) = (self.dispatch, &instruction.lanes, pair[0].index);
        let misreading = dispatch.options.misreading;
        match &instruction.operation {
            Operation::Alu(alu) => {
                each(pair, |thread| self.buffers.execute(alu, lanes, thread, misreading))?
            }
            Operation::Dpas(dpas) => {
                matrix::execute(dpas, lanes, pair, misreading).map_err(|why| (why, first))?
            }
            Operation::Message(message) => each(pair, |thread| self.send(message, lanes, thread))?,
            Operation::Block2d(block) => each(pair, |thread| self.block2d(block, lanes, thread))?,
            Operation::Branch(branch) => {
                let break_rule = |rule| self.break_rule(rule);
                let next = control::branch(dispatch.kernel, branch, lanes, here, pair, break_rule);
                return next.map(Flow::To).map_err(|why| (why, first));
            }
            &Operation::SignalBarrier(payload) => each(pair, |thread| {
                if thread.registers.enabled(lanes) == 0 {
                    return Ok(());
                }
                self.barriers.signal(thread, payload)
            })?,
            Operation::AwaitBarrier => {
                let waits = |thread: &Thread| thread.registers.enabled(lanes) != 0;
                if pair.iter().any(|thread| waits(thread) && !self.barriers.lets_pass(thread)) {
                    return Ok(Flow::Blocked);
                }
                for thread in pair.iter_mut().filter(|it| waits(it)) {
                    thread.arrivals.remove(0);
                }
            }
            Operation::EndOfThread => {
                each(pair, |thread| {
                    self.barriers.end_thread();
                    if thread.parked.is_empty() {
                        return Ok(());
                    }
                    Err("it ends while some lanes wait to resume".into())
                })?;
                return Ok(Flow::Ended);
            }
            Operation::Nothing(_) => {}
            Operation::Unknown(why) => {
                return Err((format!("the instruction is unknown: {why}"), first));
            }
        }
        Ok(Flow::To(here + 1))
    }
}

#[inline]
fn each(pair: &mut [Thread], mut step: impl FnMut(&mut Thread) -> Step) -> Result<(), Failure> {
    pair.iter_mut().try_for_each(|thread| step(thread).map_err(|why| (why, thread.index)))
}
