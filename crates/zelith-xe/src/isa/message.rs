//! Messages to memory and to the barrier unit.

use super::operand::register_offset;
use super::pipe::Pipe;
use super::syntax::{Syntax, count, integer, split, unreadable};
use super::{Operation, file};
use crate::gpu::Generation;
use crate::{Gpu, Step};

/// A load, store or atomic operation. Offsets are those of registers.
#[derive(Clone, Copy)]
pub struct Message {
    pub access: Access,
    pub space: Space,
    /// Where the lanes' addresses are; a spill has none, and its lanes lie side by side.
    pub addresses: Option<usize>,
    pub address_bytes: usize,
    /// An address counts units of this many bytes, and `displacement` bytes are added to it.
    pub address_scale: u64,
    pub displacement: i64,
    /// What a load fills, or a store sends. A load with none is a prefetch.
    pub data: Option<usize>,
    pub element_bytes: usize,
    /// Consecutive elements at each address.
    pub elements: usize,
    /// The registers' bytes from one lane to the next, and from one element to the next.
    pub lane_stride: usize,
    pub element_stride: usize,
    /// One address, whose elements fill registers in order.
    pub is_block: bool,
    /// A block whose words are enabled one by one: the lanes' mask repeats along it.
    pub is_masked_by_word: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Load,
    Store,
    /// With the offsets of its operands.
    Atomic(Atomic, [usize; 2]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Atomic {
    Load,
    Store,
    Increment,
    Decrement,
    Add,
    Subtract,
    Minimum,
    Maximum,
    UnsignedMinimum,
    UnsignedMaximum,
    CompareExchange,
    And,
    Or,
    Xor,
    FloatAdd,
    FloatSubtract,
    FloatMinimum,
    FloatMaximum,
    FloatCompareExchange,
}

/// What an address counts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Flat,
    /// The buffer at that index of the binding table.
    Bound(u32),
    /// The buffer whose handle is in the register at this offset.
    Bindless(usize),
    Local,
    Scratch,
    /// The kernel's arguments.
    Payload,
}

pub struct Block2d {
    pub is_store: bool,
    /// The register that describes the surface and the block.
    pub header: usize,
    /// Added to the block's column and row.
    pub displacement: [i64; 2],
    /// A load with none is a prefetch.
    pub data: Option<usize>,
    pub element_bytes: usize,
    pub layout: Layout,
}

/// How a 2D block lies in registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Rows,
    Transposed,
    /// Each word holds consecutive elements of one column, as `dpas` wants its right operand.
    Packed,
}

/// The offset and the length in registers of a range such as `r30:8`; `None` for `null`.
fn registers(text: &str, gpu: &Gpu) -> Step<Option<(usize, usize)>> {
    let (first, length) = text.split_once(':').unwrap_or((text, "1"));
    if first == "null" {
        return Ok(None);
    }
    let start = register_offset(first, 0, gpu)?;
    if start >= file::GENERAL_BYTES {
        return Err(unreadable(text));
    }
    Ok(Some((start, count(length)?)))
}

fn start_of(text: &str, gpu: &Gpu) -> Step<usize> {
    Ok(registers(text, gpu)?.ok_or_else(|| unreadable(text))?.0)
}

/// An operand such as `bti[3][r12:2+0x80]`: its surface, its register and its displacement.
fn address<'a>(text: &'a str, gpu: &Gpu) -> Step<(&'a str, usize, &'a str)> {
    let (surface, inner) = text.rsplit_once('[').ok_or_else(|| unreadable(text))?;
    let inner = inner.trim_end_matches(']');
    let (register, displacement) = inner.split_at(inner.find(['+', '-']).unwrap_or(inner.len()));
    Ok((surface, start_of(register, gpu)?, displacement))
}

/// The data and the address, which come in the other order in a store.
fn data_and_address<'a>(syntax: &Syntax<'a>) -> Step<(&'a str, &'a str)> {
    let (first, second) = (syntax.operand(0)?, syntax.operand(1)?);
    Ok(if syntax.opcode.starts_with("store") { (second, first) } else { (first, second) })
}

fn space(unit: &str, surface: &str, gpu: &Gpu) -> Step<Space> {
    let (kind, which) = surface.trim_end_matches(']').split_once('[').unwrap_or((surface, ""));
    Ok(match (unit, kind) {
        ("slm", "") => Space::Local,
        ("ugm", "") => Space::Flat,
        ("ugm", "bti") if which == "255" => Space::Payload,
        ("ugm", "bti") => Space::Bound(count(which)? as u32),
        ("ugm", "bss") => Space::Bindless(register_offset(which, 4, gpu)?),
        ("ugm", "ss") => Space::Scratch,
        _ => return Err(unreadable(&format!("{unit} {surface}"))),
    })
}

/// `load.ugm.d16u32.a64`, `store.slm.d32x4.a32`, `load.ugm.d64x16t.a32`, `atomic_iadd.ugm.d32.a64`.
pub fn decode_access(syntax: &Syntax, gpu: &Gpu) -> Step<Operation> {
    let [unit, shape, address_size, ..] = syntax.suffix.split('.').collect::<Vec<_>>()[..] else {
        return Err(unreadable(syntax.suffix));
    };
    let is_block = shape.ends_with('t');
    let shape = shape.trim_start_matches('d').trim_end_matches('t');
    let (bits, elements) = shape.split_once('x').unwrap_or((shape, "1"));
    let (bits, padded_bits) = bits.split_once('u').unwrap_or((bits, bits));
    let (element_bytes, lane_stride) = (count(bits)? / 8, count(padded_bits)? / 8);
    let elements = count(elements)?;
    // Each element of a vector has whole registers, for at least the hardware's own width.
    let least_lanes = gpu.register_bytes() / 4;
    let vector_stride = |length: usize| match length * gpu.register_bytes() / elements {
        stride if stride % gpu.register_bytes() == 0 && stride > 0 => stride,
        _ => syntax.lanes.count.max(least_lanes) * lane_stride,
    };

    let (data, target) = data_and_address(syntax)?;
    let data = registers(data, gpu)?;
    let (surface, addresses, displacement) = address(target, gpu)?;
    let access = match syntax.opcode {
        "load" => Access::Load,
        "store" => Access::Store,
        name => {
            let (first, length) = registers(syntax.operand(2)?, gpu)?.unwrap_or((0, 0));
            let second = first + length / 2 * gpu.register_bytes();
            Access::Atomic(atomic(name.trim_start_matches("atomic_"))?, [first, second])
        }
    };
    Ok(Operation::Message(Message {
        access,
        space: space(unit, surface, gpu)?,
        addresses: Some(addresses),
        address_bytes: count(address_size.trim_start_matches('a'))? / 8,
        address_scale: 1,
        displacement: if displacement.is_empty() { 0 } else { integer(displacement)? },
        data: data.map(|(start, _)| start),
        element_bytes,
        elements,
        lane_stride,
        element_stride: vector_stride(data.map_or(0, |(_, length)| length)),
        is_block,
        is_masked_by_word: false,
    }))
}

fn atomic(name: &str) -> Step<Atomic> {
    Ok(match name {
        "load" => Atomic::Load,
        "store" => Atomic::Store,
        "iinc" => Atomic::Increment,
        "idec" => Atomic::Decrement,
        "iadd" => Atomic::Add,
        "isub" => Atomic::Subtract,
        "smin" => Atomic::Minimum,
        "smax" => Atomic::Maximum,
        "umin" => Atomic::UnsignedMinimum,
        "umax" => Atomic::UnsignedMaximum,
        "icas" => Atomic::CompareExchange,
        "and" => Atomic::And,
        "or" => Atomic::Or,
        "xor" => Atomic::Xor,
        "fadd" => Atomic::FloatAdd,
        "fsub" => Atomic::FloatSubtract,
        "fmin" => Atomic::FloatMinimum,
        "fmax" => Atomic::FloatMaximum,
        "fcas" => Atomic::FloatCompareExchange,
        _ => return Err(unreadable(name)),
    })
}

/// `load_block2d.ugm.d16v.a64 r40:16 [r1:1+(0x0,0x20)]`.
pub fn decode_block2d(syntax: &Syntax, gpu: &Gpu) -> Step<Operation> {
    let shape = split(syntax.suffix, ".d")?.1.split('.').next().unwrap_or_default();
    let bits = shape.trim_end_matches(['t', 'v']);
    let layout = match &shape[bits.len()..] {
        "" => Layout::Rows,
        "t" => Layout::Transposed,
        "v" => Layout::Packed,
        _ => return Err(unreadable(shape)),
    };
    let (data, target) = data_and_address(syntax)?;
    let (_, header, displacement) = address(target, gpu)?;
    let displacement = match displacement.trim_matches(['+', '(', ')']).split_once(',') {
        Some((column, row)) => [integer(column)?, integer(row)?],
        None => [0, 0],
    };
    Ok(Operation::Block2d(Block2d {
        is_store: syntax.opcode == "store_block2d",
        header,
        displacement,
        data: registers(data, gpu)?.map(|(start, _)| start),
        element_bytes: count(bits)? / 8,
        layout,
    }))
}

/// What the disassembler has no words for: `send.UNIT result payload data extended descriptor`.
pub fn decode_send(syntax: &Syntax, gpu: &Gpu) -> Step<Operation> {
    const SIGNAL_BARRIER: u32 = 4;
    const FENCE: u32 = 0x1F;
    if syntax.has_option("EOT") {
        return Ok(Operation::EndOfThread);
    }
    let descriptor = integer(syntax.operands().last().unwrap_or(&""))? as u32;
    match syntax.suffix {
        "gtwy" if descriptor & 7 == SIGNAL_BARRIER => {
            Ok(Operation::SignalBarrier(start_of(syntax.operand(1)?, gpu)?))
        }
        "ugm" | "slm" | "tgm" if descriptor & 0x3F == FENCE => Ok(Operation::Nothing(Pipe::Send)),
        "dc0" | "dc1" if gpu.generation == Generation::XeHpg => data_port(syntax, descriptor, gpu),
        _ => Err("this message is not modelled".into()),
    }
}

/// The older data ports, which Arc A still uses for arguments and spills, and oneDNN for more.
fn data_port(syntax: &Syntax, descriptor: u32, gpu: &Gpu) -> Step<Operation> {
    const FLAT_BLOCK_READ: usize = 0x14;
    const FLAT_BLOCK_WRITE: usize = 0x15;
    let field = |first: u32, bits: u32| (descriptor >> first & ((1 << bits) - 1)) as usize;
    let (is_second_port, kind) = (syntax.suffix == "dc1", field(14, 5));
    if is_second_port && !matches!(kind, FLAT_BLOCK_READ | FLAT_BLOCK_WRITE) {
        return Err("this message is not modelled".into());
    }
    let is_scratch = !is_second_port && field(18, 1) == 1;
    let is_store = if is_second_port { kind == FLAT_BLOCK_WRITE } else { field(17, 1) == 1 };
    let payload = start_of(syntax.operand(1)?, gpu)?;
    let block = |bytes: usize| Message {
        access: if is_store { Access::Store } else { Access::Load },
        space: match field(0, 8) {
            253 | 255 => Space::Payload,
            254 => Space::Local,
            index => Space::Bound(index as u32),
        },
        // A header's third word is its address.
        addresses: Some(payload + 8),
        address_bytes: 4,
        address_scale: 1,
        displacement: 0,
        data: None,
        element_bytes: 4,
        elements: bytes / 4,
        lane_stride: 4,
        element_stride: 4,
        is_block: true,
        is_masked_by_word: is_second_port,
    };
    let oword_bytes = 16 << field(8, 3).saturating_sub(1);
    let message = match kind {
        // The header starts with a whole address. The size counts 16 bytes, or in mode 3 twice that.
        _ if is_second_port => Message {
            space: Space::Flat,
            addresses: Some(payload),
            address_bytes: 8,
            ..block(if field(11, 2) == 3 { 2 * oword_bytes } else { oword_bytes })
        },
        _ if is_scratch => {
            let (bytes, displacement) = (32 << field(12, 2), 32 * field(0, 12) as i64);
            let whole =
                Message { space: Space::Scratch, addresses: None, displacement, ..block(bytes) };
            if syntax.lanes.no_mask {
                whole
            } else if bytes == 4 * syntax.lanes.count {
                Message { elements: 1, is_block: false, ..whole }
            } else {
                return Err("a masked spill of several words a lane is not modelled".into());
            }
        }
        0 | 8 => Message { address_scale: 16, ..block(oword_bytes) },
        1 => block(oword_bytes),
        // Scattered bytes, each lane's in a word of its own. With no header.
        4 | 12 if field(19, 1) == 0 => Message {
            addresses: Some(payload),
            element_bytes: 1 << field(10, 2),
            is_block: false,
            ..block(4)
        },
        7 => return Ok(Operation::Nothing(Pipe::Send)),
        _ => return Err("this message is not modelled".into()),
    };
    let data = start_of(syntax.operand(if is_store { 2 } else { 0 })?, gpu)?;
    Ok(Operation::Message(Message { data: Some(data), ..message }))
}
