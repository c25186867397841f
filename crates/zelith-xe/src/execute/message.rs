//! Loads, stores and atomic operations with an address for each lane, or one for a block.

use super::atomic;
use super::group::Worker;
use super::registers::Registers;
use super::thread::Thread;
use crate::Step;
use crate::cost::Direction;
use crate::isa::{Access, Lanes, Message, Space, each_lane};

impl Worker<'_> {
    pub(super) fn send(&mut self, message: &Message, lanes: &Lanes, thread: &mut Thread) -> Step {
        let enabled = thread.registers.enabled(lanes);
        if message.is_masked_by_word && enabled.count_ones() as usize != lanes.count {
            let is_enabled = |word: &usize| enabled >> (word % lanes.count) & 1 == 1;
            for word in (0..message.elements).filter(is_enabled) {
                let displacement = message.displacement + 4 * word as i64;
                let data = message.data.map(|start| start + 4 * word);
                self.send_lanes(
                    &Message { displacement, data, elements: 1, ..*message },
                    1,
                    thread,
                )?;
            }
            return Ok(());
        }
        self.send_lanes(message, if message.is_block { enabled.min(1) } else { enabled }, thread)
    }

    fn send_lanes(&mut self, message: &Message, enabled: u32, thread: &mut Thread) -> Step {
        if enabled == 0 {
            return Ok(());
        }
        let base = self.dispatch.base(message.space, thread)?;
        let length = message.elements * message.element_bytes;
        let direction = match (message.access, message.data) {
            (Access::Load, None) => Direction::Prefetch,
            (Access::Load, _) => Direction::Read,
            _ => Direction::Write,
        };
        // All are read first, since a load may fill the registers that hold them.
        let mut addresses = [0; 32];
        for (address, lane) in addresses.iter_mut().zip(each_lane(enabled)) {
            *address = base.wrapping_add(lane_address(message, &thread.registers, lane));
        }
        let addresses = &addresses[..enabled.count_ones() as usize];
        // A prefetch may name any address.
        if direction != Direction::Prefetch {
            for (&address, lane) in addresses.iter().zip(each_lane(enabled)) {
                check_alignment(message, address)?;
                let writes = direction == Direction::Write;
                let mut padded;
                let memory = match self.locate(message.space, address, length, writes, thread) {
                    Ok(memory) => memory,
                    Err(why) => {
                        padded = self.read_past_surface(message, address, thread).ok_or(why)?;
                        padded.as_mut_ptr()
                    }
                };
                // SAFETY: there are `length` bytes there, which may be written if `writes`.
                unsafe { transfer(message, memory, &mut thread.registers, lane) }?;
            }
        }
        if self.dispatch.options.costs {
            self.count(message.space, direction, addresses, length);
        }
        Ok(())
    }

    /// The hardware gives zeros past the end of a surface, and oneDNN relies on that.
    #[cold]
    fn read_past_surface(
        &mut self,
        message: &Message,
        address: u64,
        thread: &mut Thread,
    ) -> Option<Vec<u8>> {
        let is_surface = matches!(message.space, Space::Bound(_) | Space::Bindless(_));
        if !is_surface || message.access != Access::Load {
            return None;
        }
        self.break_rule("it reads past the end of a surface").ok()?;
        let byte = |offset: usize| {
            let address = address.wrapping_add(offset as u64);
            let memory = self.locate(message.space, address, 1, false, thread);
            // SAFETY: `locate` found a byte there.
            memory.map_or(0, |memory| unsafe { memory.read() })
        };
        Some((0..message.elements * message.element_bytes).map(byte).collect())
    }

    /// Counts one message, which touches `length` bytes at each address.
    pub(super) fn count(
        &mut self,
        space: Space,
        direction: Direction,
        addresses: &[u64],
        length: usize,
    ) {
        match space {
            Space::Local => self.tally.touch_local(direction, addresses, length),
            Space::Scratch => self.tally.touch_scratch(addresses.len() * length),
            Space::Payload => {}
            _ => self.tally.touch_global(direction, addresses, length),
        }
    }
}

#[inline]
fn lane_address(message: &Message, registers: &Registers, lane: usize) -> u64 {
    let displaced = |address: u64| address.wrapping_add_signed(message.displacement);
    match message.addresses {
        Some(start) if message.address_bytes == 8 => displaced(registers.get(start + 8 * lane)),
        Some(start) => {
            let units = u64::from(registers.get::<u32>(start + 4 * lane));
            displaced(units * message.address_scale) & u64::from(u32::MAX)
        }
        None => displaced(4 * lane as u64),
    }
}

/// The hardware drops the low bits of such an address, and so moves other bytes than were meant.
#[inline]
fn check_alignment(message: &Message, address: u64) -> Step {
    let alignment = match message.access {
        Access::Atomic(..) => message.element_bytes as u64,
        _ if message.is_block || message.elements > 1 => 4,
        _ => return Ok(()),
    };
    if address.is_multiple_of(alignment) {
        return Ok(());
    }
    Err(format!("the address {address:#x} must be a multiple of {alignment}"))
}

/// # Safety
/// `memory` must hold all of one lane's elements.
#[inline]
unsafe fn transfer(
    message: &Message,
    memory: *mut u8,
    registers: &mut Registers,
    lane: usize,
) -> Step {
    let (size, own) = (message.element_bytes, lane * message.lane_stride);
    if let Access::Atomic(operation, [first, second]) = message.access {
        let operands = [registers.get(first + own), registers.get(second + own)];
        // SAFETY: the caller's promise.
        let old = unsafe { atomic::apply(operation, memory, size, operands) }?;
        if let Some(data) = message.data {
            let slot = registers.range(data + own, message.lane_stride)?;
            slot.copy_from_slice(&old.to_le_bytes()[..message.lane_stride]);
        }
        return Ok(());
    }
    let start = message.data.ok_or("it stores nothing")? + own;
    let (pieces, size) =
        if message.is_block { (1, message.elements * size) } else { (message.elements, size) };
    for piece in 0..pieces {
        let slot = registers
            .range(start + piece * message.element_stride, size.max(message.lane_stride))?;
        // SAFETY: the caller's promise. The slot has at least `size` bytes.
        unsafe {
            let element = memory.add(piece * size);
            if message.access == Access::Store {
                copy(slot.as_ptr(), element, size);
            } else {
                if size < slot.len() {
                    slot.fill(0);
                }
                copy(element, slot.as_mut_ptr(), size);
            }
        }
    }
    Ok(())
}

/// A copy of a known size is one instruction, where any other is a call.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: the caller gives two ranges of `size` bytes, one of them in registers.
    unsafe {
        match size {
            2 => to.copy_from_nonoverlapping(from, 2),
            4 => to.copy_from_nonoverlapping(from, 4),
            _ => to.copy_from_nonoverlapping(from, size),
        }
    }
}
