//! The virtual machine of the bridge's `interpreter` engine, which the bridge's tests cover.
//!
//! Each instruction works on a whole sub-group at once. A register holds one scalar of up to 64 bits
//! for each lane, extended with zeros. This is a crate of its own so that it alone is optimised in
//! development builds.

mod machine;
mod operations;
mod registers;

pub use machine::{ALIGNMENT, Grid, Machine};
pub use operations::{Compute, Operation, Widths};
pub use registers::Register;
use rspirv::spirv::BuiltIn;

/// A scalar in memory, and the register that it moves to or from.
#[derive(Clone, Copy)]
pub struct Access {
    /// Holds an address.
    pub pointer: Register,
    /// Bytes to add to that address.
    pub offset: u32,
    /// The size of the scalar: 1, 2, 4 or 8.
    pub bytes: u32,
    /// Holds the scalar.
    pub value: Register,
}

/// Targets are indices into [`Code::instructions`]. Where lanes branch apart, those with the lowest
/// target run first, so they meet again at the first instruction that follows both paths.
#[derive(Clone, Copy)]
pub enum Instruction {
    /// Arithmetic.
    Compute(Compute),
    /// Replaces the scalar at the address in the first operand by the operation's result on it and
    /// the other operands, lane after lane. The result register gets the old value.
    Atomic(Compute),
    /// Reads memory.
    Load(Access),
    /// Writes memory.
    Store(Access),
    /// `[result, value, lane]`: each lane takes the value of the lane that it names.
    Shuffle([Register; 3]),
    /// Goes to the target.
    Jump(usize),
    /// Lanes whose register is not 0 go to the target; the others go on.
    JumpIf(Register, usize),
    /// Runs from the target until every lane has returned.
    Call(usize),
    /// The active lanes leave the function.
    Return,
    /// Waits for the other sub-groups of the work-group.
    Barrier,
}

/// What a register holds when a kernel starts.
#[derive(Clone, Copy)]
pub enum Initial {
    /// These bits.
    Constant(u64),
    /// The address at this offset in the work-group's local memory.
    Local(usize),
    /// The address at this offset in the lane's private memory.
    Private(usize),
    /// The address at this offset in [`Code::tables`].
    Table(usize),
    /// One axis of a built-in variable.
    BuiltIn(BuiltIn, usize),
}

/// A kernel, which starts at its first instruction.
#[derive(Default)]
pub struct Code {
    /// The kernel's function, then those that it calls.
    pub instructions: Vec<Instruction>,
    /// How many registers they use.
    pub registers: u32,
    /// Registers that no instruction writes.
    pub initial: Vec<(Register, Initial)>,
    /// The module's constant data.
    pub tables: Vec<u8>,
    /// The sub-group size: 8, 16 or 32.
    pub lanes: usize,
    /// Private memory of one lane.
    pub private_bytes: usize,
}
