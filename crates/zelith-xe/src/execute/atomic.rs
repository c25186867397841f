//! Atomic operations. Work-groups run side by side, so they are atomic on the host too.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use half::f16;

use crate::Step;
use crate::isa::Atomic;

/// Gives the value that was there. Bits of the operands above `size` bytes are ignored.
///
/// # Safety
/// `memory` must be writable for `size` bytes.
pub unsafe fn apply(
    operation: Atomic,
    memory: *mut u8,
    size: usize,
    operands: [u64; 2],
) -> Step<u64> {
    if !(memory as usize).is_multiple_of(size) {
        return Err("the host's memory behind it is not aligned".into());
    }
    let new = |old: u64| combine(operation, size, old, operands);
    // SAFETY: the caller's promise, and the check above.
    Ok(unsafe {
        match size {
            2 => AtomicU16::from_ptr(memory.cast())
                .update(SeqCst, SeqCst, |old| new(old.into()) as u16)
                .into(),
            4 => AtomicU32::from_ptr(memory.cast())
                .update(SeqCst, SeqCst, |old| new(old.into()) as u32)
                .into(),
            8 => AtomicU64::from_ptr(memory.cast()).update(SeqCst, SeqCst, new),
            _ => return Err(format!("no atomic operation has {size} bytes")),
        }
    })
}

fn combine(operation: Atomic, size: usize, old: u64, [operand, second]: [u64; 2]) -> u64 {
    let unused = 64 - 8 * size as u32;
    let operand = operand << unused >> unused;
    let signed = |bits: u64| (bits << unused) as i64;
    let float = |bits: u64| match size {
        2 => f16::from_bits(bits as u16).into(),
        4 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    };
    let bits = |value: f64| match size {
        2 => f16::from_f64(value).to_bits().into(),
        4 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    let replace_if = |condition: bool, new: u64| if condition { new } else { old };
    match operation {
        Atomic::Load => old,
        Atomic::Store => operand,
        Atomic::Increment => old.wrapping_add(1),
        Atomic::Decrement => old.wrapping_sub(1),
        Atomic::Add => old.wrapping_add(operand),
        Atomic::Subtract => old.wrapping_sub(operand),
        Atomic::Minimum => replace_if(signed(operand) < signed(old), operand),
        Atomic::Maximum => replace_if(signed(operand) > signed(old), operand),
        Atomic::UnsignedMinimum => old.min(operand),
        Atomic::UnsignedMaximum => old.max(operand),
        Atomic::CompareExchange => replace_if(old == operand, second),
        Atomic::And => old & operand,
        Atomic::Or => old | operand,
        Atomic::Xor => old ^ operand,
        Atomic::FloatAdd => bits(float(old) + float(operand)),
        Atomic::FloatSubtract => bits(float(old) - float(operand)),
        Atomic::FloatMinimum => bits(float(old).min(float(operand))),
        Atomic::FloatMaximum => bits(float(old).max(float(operand))),
        Atomic::FloatCompareExchange => replace_if(float(old) == float(operand), second),
    }
}
