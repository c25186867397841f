//! 2D block loads and stores. Outside the surface a load gives zero, and a store is dropped.

use std::ops::Range;

use super::group::Worker;
use super::registers::Registers;
use super::thread::Thread;
use crate::Step;
use crate::cost::Direction;
use crate::isa::{Block2d, Lanes, Layout, Space};

const MAX_ROW_BYTES: usize = 64;
const MAX_ROWS: usize = 32;

/// The rows of one message's blocks, side by side.
type Rows = [[u8; MAX_ROW_BYTES]; MAX_ROWS];

/// What the header says. Widths and the column are in bytes.
struct Shape {
    base: u64,
    surface_width: i64,
    surface_height: i64,
    pitch: i64,
    column: i64,
    row: i64,
    width: usize,
    height: usize,
    /// Blocks side by side.
    blocks: usize,
}

impl Shape {
    fn read(block: &Block2d, registers: &Registers) -> Self {
        // The sizes are stored less one.
        let [width, height, pitch] = registers.get::<[u32; 3]>(block.header + 8).map(i64::from);
        let [column, row] = registers.get::<[i32; 2]>(block.header + 20).map(i64::from);
        let [elements, rows, blocks] = registers.get::<[u8; 3]>(block.header + 28).map(usize::from);
        Self {
            base: registers.get(block.header),
            surface_width: width + 1,
            surface_height: height + 1,
            pitch: pitch + 1,
            column: (column + block.displacement[0]) * block.element_bytes as i64,
            row: row + block.displacement[1],
            width: (elements + 1) * block.element_bytes,
            height: rows + 1,
            blocks: (blocks & 15) + 1,
        }
    }

    fn broken_rule(&self, block: &Block2d) -> Option<&'static str> {
        let is_wide = block.element_bytes >= 4;
        let rules = [
            (self.base.is_multiple_of(64), "the base must be a multiple of 64 bytes"),
            (self.surface_width % 4 == 0, "the surface's width must be a multiple of 4 bytes"),
            (self.surface_height <= 1 << 24, "the surface must have at most 2²⁴ rows"),
            (self.pitch % 16 == 0, "the pitch must be a multiple of 16 bytes"),
            (self.pitch < 1 << 24, "the pitch must be under 2²⁴ bytes"),
            (self.pitch >= self.surface_width, "the pitch must be at least the surface's width"),
            (self.column % 4 == 0, "the block must start at a multiple of 4 bytes"),
            (self.width.is_multiple_of(4), "the block's width must be a multiple of 4 bytes"),
            (self.width * self.blocks <= MAX_ROW_BYTES, "blocks are at most 64 bytes wide in all"),
            (self.height <= MAX_ROWS, "a block has at most 32 rows"),
            (!block.is_store || self.height <= 8, "a stored block has at most 8 rows"),
            (!block.is_store || self.blocks == 1, "blocks are stored one at a time"),
            (block.layout != Layout::Packed || !is_wide, "only 8 and 16 bits can be packed"),
            (
                block.layout != Layout::Transposed || is_wide,
                "only 32 and 64 bits can be transposed",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map(|&(_, rule)| rule)
    }

    /// The part of `length` from `start` on that lies in `0..limit`, counted from `start`.
    fn inside(start: i64, length: usize, limit: i64) -> Range<usize> {
        let clamp = |edge: i64| (edge - start).clamp(0, length as i64) as usize;
        clamp(0)..clamp(limit)
    }
}

impl Worker<'_> {
    pub(super) fn block2d(&mut self, block: &Block2d, lanes: &Lanes, thread: &mut Thread) -> Step {
        if thread.registers.enabled(lanes) == 0 {
            return Ok(());
        }
        let shape = Shape::read(block, &thread.registers);
        if let Some(rule) = shape.broken_rule(block) {
            return Err(format!("2D block I/O broke a rule: {rule}"));
        }
        if shape.surface_width < 64 {
            self.break_rule(
                "2D block I/O broke a rule: the surface must be at least 64 bytes wide",
            )?;
        }
        let columns = Shape::inside(shape.column, shape.width * shape.blocks, shape.surface_width);
        let rows = Shape::inside(shape.row, shape.height, shape.surface_height);
        let rows = if columns.is_empty() { 0..0 } else { rows };
        let address = |row: usize| {
            let offset =
                (shape.row + row as i64) * shape.pitch + shape.column + columns.start as i64;
            shape.base.wrapping_add(offset as u64)
        };
        if self.dispatch.options.costs {
            let direction = match block.data {
                None => Direction::Prefetch,
                Some(_) if block.is_store => Direction::Write,
                Some(_) => Direction::Read,
            };
            let addresses: Vec<u64> = rows.clone().map(address).collect();
            self.count(Space::Flat, direction, &addresses, columns.len());
        }
        let Some(data) = block.data else { return Ok(()) };

        let mut loaded: Rows = [[0; _]; _];
        for row in rows {
            let length = columns.len();
            let memory = self.locate(Space::Flat, address(row), length, block.is_store, thread)?;
            if block.is_store {
                let start = data + row * shape.width.next_power_of_two() + columns.start;
                let stored = thread.registers.range(start, length)?;
                // SAFETY: `locate` found `length` writable bytes there.
                unsafe { memory.copy_from_nonoverlapping(stored.as_ptr(), length) };
            } else {
                // SAFETY: `locate` found `length` bytes there.
                unsafe {
                    memory.copy_to_nonoverlapping(loaded[row][columns.clone()].as_mut_ptr(), length)
                };
            }
        }
        if !block.is_store {
            let register_bytes = self.dispatch.kernel.gpu.register_bytes();
            lay_out(block, &shape, &loaded, register_bytes, |length| {
                thread.registers.range(data, length)
            })?;
        }
        Ok(())
    }
}

/// Each block gets whole registers, and each of its lines there a power of two of bytes.
fn lay_out<'a>(
    block: &Block2d,
    shape: &Shape,
    loaded: &Rows,
    register_bytes: usize,
    registers: impl FnOnce(usize) -> Step<&'a mut [u8]>,
) -> Step {
    let (size, padded_width) = (block.element_bytes, shape.width.next_power_of_two());
    let per_word = (4 / size).max(1);
    let (lines, line_bytes) = match block.layout {
        Layout::Rows => (shape.height, padded_width),
        Layout::Transposed => (shape.width / size, shape.height.next_power_of_two() * size),
        Layout::Packed => (shape.height.div_ceil(per_word), padded_width * per_word),
    };
    let block_bytes = (lines * line_bytes).next_multiple_of(register_bytes);
    let registers = registers(shape.blocks * block_bytes)?;
    registers.fill(0);
    for (index, registers) in registers.chunks_mut(block_bytes).enumerate() {
        for (row, bytes) in loaded[..shape.height].iter().enumerate() {
            let bytes = &bytes[index * shape.width..][..shape.width];
            let (start, stride) = match block.layout {
                Layout::Rows => (row * line_bytes, size),
                Layout::Transposed => (row * size, line_bytes),
                Layout::Packed => (row / per_word * line_bytes + row % per_word * size, 4),
            };
            let registers = &mut registers[start..];
            match size {
                _ if stride == size => registers[..bytes.len()].copy_from_slice(bytes),
                1 => spread::<1>(bytes, registers, stride),
                2 => spread::<2>(bytes, registers, stride),
                4 => spread::<4>(bytes, registers, stride),
                _ => spread::<8>(bytes, registers, stride),
            }
        }
    }
    Ok(())
}

fn spread<const SIZE: usize>(row: &[u8], registers: &mut [u8], stride: usize) {
    for (index, element) in row.as_chunks::<SIZE>().0.iter().enumerate() {
        registers[index * stride..][..SIZE].copy_from_slice(element);
    }
}
