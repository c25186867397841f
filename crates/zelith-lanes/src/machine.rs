//! Runs work-groups one after another, and a work-group's sub-groups in turn from barrier to barrier.

use std::sync::Mutex;

use rspirv::spirv::BuiltIn;
use zelith_error::lock;

use crate::registers::Registers;
use crate::{Access, Code, Compute, Initial, Instruction, Register};

/// The largest alignment of any type, which local and private memory start at.
pub const ALIGNMENT: usize = 128;
/// Local and private memory start with these bytes, which read as NaN.
const POISON: u8 = 0xFF;

static ATOMICS: Mutex<()> = Mutex::new(());

/// One launch.
pub struct Grid<'a> {
    /// Work-groups in each dimension.
    pub group_count: [u32; 3],
    /// Work-items in each dimension of a work-group.
    pub group_size: [u32; 3],
    /// The registers of the kernel's parameters.
    pub arguments: &'a [(Register, Initial)],
    /// Local memory of one work-group.
    pub local_bytes: usize,
}

/// Memory that one launch leaves for the next.
#[derive(Default)]
pub struct Machine {
    subgroups: Vec<SubGroup>,
    local: Vec<u8>,
}

/// A target, and the lanes that are to run from there.
type Path = (usize, u32);

#[derive(Default)]
struct SubGroup {
    registers: Registers,
    private: Vec<u8>,
    /// The paths that wait, with the next to run last. Those of a callee lie above its caller's.
    waiting: Vec<Path>,
    /// For each call in progress, how many waiting paths are the callers'.
    calls: Vec<usize>,
}

fn aligned_buffer(buffer: &mut Vec<u8>, size: usize) -> usize {
    buffer.clear();
    buffer.resize(size + ALIGNMENT, POISON);
    (buffer.as_mut_ptr() as usize).next_multiple_of(ALIGNMENT)
}

fn coordinates(index: usize, [width, height, _]: [u32; 3]) -> [usize; 3] {
    let (width, height) = (width as usize, height as usize);
    [index % width, index / width % height, index / width / height]
}

fn volume(size: [u32; 3]) -> usize {
    size.iter().map(|&length| length as usize).product()
}

impl Grid<'_> {
    fn built_in(
        &self,
        variable: BuiltIn,
        axis: usize,
        group: [usize; 3],
        item: usize,
        lanes: usize,
    ) -> usize {
        let (size, count, items) = (
            self.group_size[axis] as usize,
            self.group_count[axis] as usize,
            volume(self.group_size),
        );
        let global = |axis: usize| {
            group[axis] * self.group_size[axis] as usize + coordinates(item, self.group_size)[axis]
        };
        let extent = |axis: usize| self.group_size[axis] as usize * self.group_count[axis] as usize;
        match variable {
            BuiltIn::GlobalInvocationId => global(axis),
            BuiltIn::GlobalLinearId => (global(2) * extent(1) + global(1)) * extent(0) + global(0),
            BuiltIn::GlobalSize => extent(axis),
            BuiltIn::LocalInvocationId => coordinates(item, self.group_size)[axis],
            BuiltIn::LocalInvocationIndex => item,
            BuiltIn::WorkgroupId => group[axis],
            BuiltIn::WorkgroupSize | BuiltIn::EnqueuedWorkgroupSize => size,
            BuiltIn::NumWorkgroups => count,
            BuiltIn::WorkDim => 3,
            BuiltIn::SubgroupId => item / lanes,
            BuiltIn::SubgroupLocalInvocationId => item % lanes,
            BuiltIn::SubgroupMaxSize => lanes,
            BuiltIn::SubgroupSize => lanes.min(items - item / lanes * lanes),
            BuiltIn::NumSubgroups | BuiltIn::NumEnqueuedSubgroups => items.div_ceil(lanes),
            _ => 0,
        }
    }
}

impl Machine {
    /// Runs a kernel to its end. An error says which rule the kernel broke.
    ///
    /// # Safety
    /// Every address that the kernel reads or writes must be valid for that.
    pub unsafe fn run(&mut self, code: &Code, grid: &Grid) -> Result<(), &'static str> {
        let (lanes, items) = (code.lanes, volume(grid.group_size));
        let count = items.div_ceil(lanes);
        // Without barriers, each sub-group can finish before the next starts in its place.
        let resident = if code
            .instructions
            .iter()
            .any(|instruction| matches!(instruction, Instruction::Barrier))
        {
            count
        } else {
            1
        };
        self.subgroups.resize_with(resident.max(self.subgroups.len()), SubGroup::default);
        let subgroups = &mut self.subgroups[..resident];
        let local = aligned_buffer(&mut self.local, grid.local_bytes);
        subgroups.iter_mut().for_each(|subgroup| subgroup.prepare(code, grid, local));
        let built_ins: Vec<_> = code
            .initial
            .iter()
            .filter(|(_, initial)| matches!(initial, Initial::BuiltIn(..)))
            .collect();

        for group in (0..volume(grid.group_count)).map(|index| coordinates(index, grid.group_count))
        {
            // SAFETY: these bytes lie in `self.local`.
            unsafe { (local as *mut u8).write_bytes(POISON, grid.local_bytes) };
            for first in (0..count).step_by(resident) {
                for (subgroup, start) in subgroups.iter_mut().zip((first * lanes..).step_by(lanes))
                {
                    for &&(register, initial) in &built_ins {
                        let Initial::BuiltIn(variable, axis) = initial else { continue };
                        subgroup.registers.fill(register, |lane| {
                            grid.built_in(variable, axis, group, start + lane, lanes) as u64
                        });
                    }
                    subgroup.waiting = vec![(0, u32::MAX >> (32 - lanes.min(items - start)))];
                    subgroup.calls.clear();
                }
                loop {
                    // SAFETY: the caller vouches for the kernel's addresses.
                    let mut stops = subgroups
                        .iter_mut()
                        .map(|subgroup| unsafe { subgroup.resume(&code.instructions) });
                    let first_stop = stops.next().flatten();
                    if !stops.all(|stop| stop == first_stop) {
                        return Err(
                            "the sub-groups of a work-group did not all reach the same barrier",
                        );
                    }
                    if first_stop.is_none() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// The bytes must be readable.
unsafe fn read(address: u64, bytes: u32) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => (address as *const u8).read().into(),
            2 => (address as *const u16).read_unaligned().into(),
            4 => (address as *const u32).read_unaligned().into(),
            _ => (address as *const u64).read_unaligned(),
        }
    }
}

/// # Safety
/// The bytes must be writable.
unsafe fn write(address: u64, bytes: u32, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => (address as *mut u8).write(value as u8),
            2 => (address as *mut u16).write_unaligned(value as u16),
            4 => (address as *mut u32).write_unaligned(value as u32),
            _ => (address as *mut u64).write_unaligned(value),
        }
    }
}

impl SubGroup {
    fn prepare(&mut self, code: &Code, grid: &Grid, local: usize) {
        self.registers.resize(code.registers, code.lanes);
        let stride = code.private_bytes.next_multiple_of(ALIGNMENT);
        let private = aligned_buffer(&mut self.private, stride * code.lanes);
        for &(register, initial) in code.initial.iter().chain(grid.arguments) {
            match initial {
                Initial::Constant(bits) => self.registers.fill(register, |_| bits),
                Initial::Local(offset) => {
                    self.registers.fill(register, |_| (local + offset) as u64)
                }
                Initial::Private(offset) => {
                    self.registers.fill(register, |lane| (private + lane * stride + offset) as u64)
                }
                Initial::Table(offset) => {
                    self.registers.fill(register, |_| code.tables[offset..].as_ptr() as u64)
                }
                Initial::BuiltIn(..) => {}
            }
        }
    }

    /// Sets lanes aside to run from `target` later.
    fn defer(&mut self, target: usize, lanes: u32) {
        let own = self.calls.last().copied().unwrap_or(0);
        let at = own + self.waiting[own..].partition_point(|&(other, _)| other > target);
        match self.waiting.get_mut(at) {
            _ if lanes == 0 => {}
            Some((other, joined)) if *other == target => *joined |= lanes,
            _ => self.waiting.insert(at, (target, lanes)),
        }
    }

    /// Runs to the next barrier, and gives its place; `None` at the end of the kernel.
    ///
    /// # Safety
    /// As for [`Machine::run`].
    unsafe fn resume(&mut self, instructions: &[Instruction]) -> Option<usize> {
        loop {
            if self.calls.last() == Some(&self.waiting.len()) {
                self.calls.pop();
            }
            let (start, active) = self.waiting.pop()?;
            self.registers.active = active;
            for (next, instruction) in (start + 1..).zip(&instructions[start..]) {
                match *instruction {
                    Instruction::Jump(target) => self.defer(target, active),
                    Instruction::JumpIf(condition, target) => {
                        let taken = self.registers.nonzero(condition);
                        self.defer(target, active & taken);
                        self.defer(next, active & !taken);
                    }
                    Instruction::Call(target) => {
                        self.defer(next, active);
                        self.calls.push(self.waiting.len());
                        self.defer(target, active);
                    }
                    Instruction::Return => {}
                    Instruction::Barrier => {
                        self.defer(next, active);
                        return Some(next);
                    }
                    _ => {
                        // SAFETY: the caller's promise.
                        unsafe { self.execute(instruction) };
                        continue;
                    }
                }
                break;
            }
        }
    }

    /// # Safety
    /// As for [`Machine::run`].
    #[inline(always)]
    unsafe fn execute(&mut self, instruction: &Instruction) {
        match instruction {
            Instruction::Compute(compute) => {
                (compute.operation.lanes)(&mut self.registers, compute)
            }
            &Instruction::Load(Access { pointer, offset, bytes, value }) => {
                self.registers.each_active(|registers, at| {
                    // SAFETY: the caller's promise.
                    registers[at(value)] =
                        unsafe { read(registers[at(pointer)] + u64::from(offset), bytes) };
                })
            }
            &Instruction::Store(Access { pointer, offset, bytes, value }) => {
                self.registers.each_active(|registers, at| {
                    // SAFETY: the caller's promise.
                    unsafe {
                        write(
                            registers[at(pointer)] + u64::from(offset),
                            bytes,
                            registers[at(value)],
                        )
                    };
                })
            }
            &Instruction::Atomic(Compute { operation, widths, result, operands }) => {
                let _alone = lock(&ATOMICS);
                self.registers.each_active(|registers, at| {
                    let ([address, b, c], bytes) =
                        (operands.map(|operand| registers[at(operand)]), widths.result / 8);
                    // SAFETY: the caller's promise.
                    unsafe {
                        registers[at(result)] = read(address, bytes);
                        write(
                            address,
                            bytes,
                            (operation.scalar)(widths, registers[at(result)], b, c),
                        );
                    }
                });
            }
            &Instruction::Shuffle([result, value, lane]) => {
                self.registers.shuffle(result, value, lane);
            }
            _ => {}
        }
    }
}
