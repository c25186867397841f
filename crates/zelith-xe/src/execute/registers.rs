//! A thread's registers, and moving operands between them and lanes.

use bytemuck::Pod;

use crate::Step;
use crate::isa::{Lanes, Place, Vote, each_lane, file, low_lanes};

/// NaN in every float type, and −1 in every integer.
pub const POISON: u8 = 0xFF;

pub struct Registers {
    pub bytes: Box<[u8; file::BYTES]>,
    /// How many bytes of general registers this kernel has.
    general_bytes: usize,
}

impl Default for Registers {
    fn default() -> Self {
        Self { bytes: Box::new([POISON; file::BYTES]), general_bytes: 0 }
    }
}

impl Registers {
    pub fn poison(&mut self, general_bytes: usize) {
        self.general_bytes = general_bytes;
        self.bytes[..general_bytes].fill(POISON);
        self.bytes[file::ACCUMULATORS..file::CONTROL].fill(POISON);
        self.bytes[file::CONTROL..].fill(0);
    }

    #[inline]
    pub fn get<T: Pod>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[offset..offset + size_of::<T>()])
    }

    #[inline]
    pub fn set<T: Pod>(&mut self, offset: usize, value: T) {
        self.bytes[offset..offset + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    }

    /// The general registers that a message reads or fills.
    #[inline]
    pub fn range(&mut self, start: usize, length: usize) -> Step<&mut [u8]> {
        let general = &mut self.bytes[..self.general_bytes];
        general
            .get_mut(start..start + length)
            .ok_or_else(|| "it runs past the last register".into())
    }

    /// A lane with a meaningless index may use any register, as on the hardware.
    #[inline]
    fn follow(&self, (address, added): (usize, isize)) -> usize {
        usize::from(self.get::<u16>(address)).wrapping_add_signed(added) % self.general_bytes
    }

    /// Fills `lanes` with the converted elements at `place`.
    #[inline]
    pub fn read<T: Pod, L: Copy>(&self, place: &Place, lanes: &mut [L], convert: impl Fn(T) -> L) {
        let in_order = |bytes: &[u8], lanes: &mut [L]| {
            for (lane, element) in lanes.iter_mut().zip(bytes.chunks_exact(size_of::<T>())) {
                *lane = convert(bytemuck::pod_read_unaligned(element));
            }
        };
        match *place {
            Place::Null(_) => {}
            Place::Immediate(ref bytes) => in_order(bytes, lanes),
            Place::Strided { start, stride: 0 } => lanes.fill(convert(self.get(start))),
            Place::Strided { start, stride } if stride == size_of::<T>() => {
                in_order(&self.bytes[start..], lanes);
            }
            Place::Strided { start, stride } => {
                for (index, lane) in lanes.iter_mut().enumerate() {
                    *lane = convert(self.get(start + index * stride));
                }
            }
            Place::Scattered(ref offsets) => {
                for (lane, &offset) in lanes.iter_mut().zip(offsets) {
                    *lane = convert(self.get(offset));
                }
            }
            Place::Indirect(ref addresses) => {
                for (lane, &address) in lanes.iter_mut().zip(addresses) {
                    *lane = convert(self.get(self.follow(address)));
                }
            }
        }
    }

    /// Stores the converted `lanes` that `mask` has.
    #[inline]
    pub fn write<T: Pod, L: Copy>(
        &mut self,
        place: &Place,
        lanes: &[L],
        mask: u32,
        convert: impl Fn(L) -> T,
    ) {
        match *place {
            Place::Null(_) | Place::Immediate(_) => {}
            Place::Strided { start, stride }
                if stride == size_of::<T>() && mask == low_lanes(lanes.len()) =>
            {
                let elements = self.bytes[start..].chunks_exact_mut(size_of::<T>());
                for (element, &lane) in elements.zip(lanes) {
                    element.copy_from_slice(bytemuck::bytes_of(&convert(lane)));
                }
            }
            Place::Strided { start, stride } => each_lane(mask)
                .for_each(|lane| self.set(start + lane * stride, convert(lanes[lane]))),
            Place::Scattered(ref offsets) => {
                each_lane(mask).for_each(|lane| self.set(offsets[lane], convert(lanes[lane])))
            }
            Place::Indirect(ref addresses) => each_lane(mask)
                .for_each(|lane| self.set(self.follow(addresses[lane]), convert(lanes[lane]))),
        }
    }

    /// The thread's lanes that control flow has left running.
    #[inline]
    pub fn running(&self) -> u32 {
        self.get(file::EXECUTION_MASK)
    }

    #[inline]
    pub fn set_running(&mut self, lanes: u32) {
        self.set(file::EXECUTION_MASK, lanes);
    }

    /// The instruction's lanes that the execution mask lets through. A thread with no running lane
    /// is only being taken along by its fused partner, and skips even what ignores the mask.
    #[inline]
    pub fn unmasked(&self, lanes: &Lanes) -> u32 {
        let running = self.running();
        let passing = if lanes.no_mask && running != 0 { u32::MAX } else { running >> lanes.first };
        passing & low_lanes(lanes.count)
    }

    /// The instruction's lanes whose predicate holds.
    #[inline]
    pub fn predicated(&self, lanes: &Lanes) -> u32 {
        let Some(predicate) = lanes.predicate else { return low_lanes(lanes.count) };
        let flags = (self.get::<u128>(file::FLAGS) >> (predicate.flag + lanes.first)) as u64;
        let (own, next) = (flags as u32, (flags >> 32) as u32);
        let by_groups = |width: u32, holds: fn(u32, u32) -> bool| {
            let group = low_lanes(width as usize);
            let starts = (0..32).step_by(width as usize);
            let holding = starts.filter(|start| holds(own >> start & group, group));
            holding.fold(0, |mask, start| mask | group << start)
        };
        let holding = match predicate.vote {
            Vote::Own => own,
            Vote::Any(width) => by_groups(width, |bits, _| bits != 0),
            Vote::All(width) => by_groups(width, |bits, group| bits == group),
            Vote::AnyVertical => own | next,
            Vote::AllVertical => own & next,
        };
        (if predicate.is_inverted { !holding } else { holding }) & low_lanes(lanes.count)
    }

    #[inline]
    pub fn enabled(&self, lanes: &Lanes) -> u32 {
        self.unmasked(lanes) & self.predicated(lanes)
    }

    /// Sets the flag bits from `first` on to `bits`, for the lanes that `mask` has.
    #[inline]
    pub fn set_flags(&mut self, first: u32, bits: u32, mask: u32) {
        let kept = self.get::<u128>(file::FLAGS) & !(u128::from(mask) << first);
        self.set(file::FLAGS, kept | u128::from(bits & mask) << first);
    }
}
