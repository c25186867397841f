//! From a kernel's addresses to the host's, with every bound checked.

use super::group::Worker;
use super::thread::Thread;
use crate::Step;
use crate::dispatch::{CONSTANTS_BASE, Dispatch, GLOBALS_BASE, PRIVATE_BASE, SURFACE_BYTES};
use crate::isa::Space;
use crate::launch::Allocation;

/// The compiler tags pointers to local memory in the bits above these, which the hardware ignores.
const LOCAL_ADDRESS_BITS: u64 = 0xFF_FFFF;

impl Allocation {
    fn holds(&self, address: u64, length: usize) -> bool {
        let offset = address.wrapping_sub(self.address);
        offset <= self.bytes as u64 && length as u64 <= self.bytes as u64 - offset
    }

    /// Where this process sees an address that it holds.
    fn reach(&self, address: u64) -> *mut u8 {
        (self.host + (address - self.address) as usize) as *mut u8
    }
}

impl Dispatch<'_> {
    /// What the addresses of a message to `space` count from.
    pub(super) fn base(&self, space: Space, thread: &Thread) -> Step<u64> {
        match space {
            Space::Bound(index) => (self.bound.get(&index).copied())
                .ok_or_else(|| format!("the binding table has no entry {index}")),
            Space::Bindless(register) => {
                let handle = thread.registers.get::<u32>(register) as usize;
                (self.bindless.get(handle / SURFACE_BYTES).copied())
                    .ok_or_else(|| format!("{handle:#x} is no surface's handle"))
            }
            Space::Flat | Space::Local | Space::Scratch | Space::Payload => Ok(0),
        }
    }
}

impl Worker<'_> {
    /// Where `length` bytes at `address` lie. The pointer is good until the work-group ends.
    #[inline]
    pub(super) fn locate(
        &mut self,
        space: Space,
        address: u64,
        length: usize,
        writes: bool,
        thread: &mut Thread,
    ) -> Step<*mut u8> {
        let dispatch = self.dispatch;
        match space {
            Space::Local => {
                within(&mut self.local[..], address & LOCAL_ADDRESS_BITS, length, "local memory")
            }
            Space::Scratch => within(&mut thread.scratch[..], address, length, "scratch memory"),
            Space::Payload if writes => Err("it writes to the kernel's arguments".into()),
            Space::Payload => {
                let arguments = std::ptr::from_ref(&dispatch.payload[..]).cast_mut();
                within(arguments, address, length, "arguments")
            }
            _ => match dispatch.allocations.get(self.recent) {
                Some(recent) if recent.holds(address, length) => Ok(recent.reach(address)),
                _ => self.search(address, length, writes, thread),
            },
        }
    }

    fn search(
        &mut self,
        address: u64,
        length: usize,
        writes: bool,
        thread: &mut Thread,
    ) -> Step<*mut u8> {
        let dispatch = self.dispatch;
        let (variables, offset) = (&dispatch.kernel.variables, address & u64::from(u32::MAX));
        match address - offset {
            PRIVATE_BASE => {
                return within(&mut thread.private[..], offset, length, "private memory");
            }
            GLOBALS_BASE => return within(variables.globals.bytes(), offset, length, "variables"),
            CONSTANTS_BASE if !writes => {
                return within(variables.constants.bytes(), offset, length, "constants");
            }
            _ => {}
        }
        let after = dispatch.allocations.partition_point(|it| it.address <= address);
        let below = after.checked_sub(1).map(|index| (index, &dispatch.allocations[index]));
        let Some((index, allocation)) = below.filter(|(_, it)| it.holds(address, length)) else {
            let nearest = below.map_or(String::new(), |(_, it)| {
                format!(" (byte {} of one of {} bytes)", address - it.address, it.bytes)
            });
            let verb = if writes { "writes" } else { "reads" };
            return Err(format!(
                "it {verb} {length} bytes at {address:#x}, outside its allocations{nearest}"
            ));
        };
        self.recent = index;
        Ok(allocation.reach(address))
    }
}

#[inline]
fn within(area: *mut [u8], offset: u64, length: usize, name: &str) -> Step<*mut u8> {
    let size = area.len();
    if offset.saturating_add(length as u64) > size as u64 {
        return Err(format!("{length} bytes at {offset} lie outside its {size} bytes of {name}"));
    }
    Ok(area.cast::<u8>().wrapping_add(offset as usize))
}
