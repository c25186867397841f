//! The instruction set, decoded from the text that Intel's disassembler prints.
//!
//! An instruction that is not understood becomes [`Operation::Unknown`], which is an error only if
//! it is reached: kernels end in padding that is not code.

mod alu;
mod branch;
mod matrix;
mod message;
mod operand;
mod pipe;
mod syntax;

pub use alu::{Alu, Condition, Math, Opcode};
pub use branch::Branch;
pub use matrix::{Dpas, Precision};
pub use message::{Access, Atomic, Block2d, Layout, Message, Space};
pub use operand::{Operand, Place, Type, file};
pub use pipe::Pipe;

use crate::{Gpu, Step};
use syntax::Syntax;

pub struct Instruction {
    /// In bytes, from the kernel's start.
    pub offset: u32,
    pub text: Box<str>,
    pub lanes: Lanes,
    pub operation: Operation,
    pub pipe: Pipe,
    /// The fewest clocks for which it occupies its pipe.
    pub cycles: u64,
}

pub enum Operation {
    Alu(Alu),
    Dpas(Dpas),
    Message(Message),
    Block2d(Block2d),
    Branch(Branch),
    /// Arrives at the barrier that the register at this offset describes.
    SignalBarrier(usize),
    AwaitBarrier,
    EndOfThread,
    /// A wait, a fence or one of the compiler's workarounds, which occupies that pipe. It changes
    /// nothing when every instruction finishes before the next begins.
    Nothing(Pipe),
    Unknown(String),
}

/// Which lanes an instruction works on.
#[derive(Clone, Copy, Default)]
pub struct Lanes {
    pub count: usize,
    /// The thread's lane that is this instruction's first, for the execution mask and the flags.
    pub first: u32,
    /// `(W)`: it ignores the execution mask.
    pub no_mask: bool,
    pub predicate: Option<Predicate>,
}

#[derive(Clone, Copy)]
pub struct Predicate {
    /// The flag's first bit among all the flag registers.
    pub flag: u32,
    pub is_inverted: bool,
    pub vote: Vote,
}

/// How flag bits combine into one lane's predicate.
#[derive(Clone, Copy)]
pub enum Vote {
    Own,
    /// Over groups of that many neighbours.
    Any(u32),
    All(u32),
    /// Over this flag register and the next.
    AnyVertical,
    AllVertical,
}

/// A mask of the lowest `count` lanes.
pub fn low_lanes(count: usize) -> u32 {
    ((1u64 << count) - 1) as u32
}

/// A mask of the lanes that pass, lowest first.
#[inline]
pub fn mask_of(passes: impl Iterator<Item = bool>) -> u32 {
    passes.enumerate().fold(0, |mask, (lane, passes)| mask | u32::from(passes) << lane)
}

/// The lanes that are set in `mask`, lowest first.
pub fn each_lane(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < 32).then_some(lane)
    })
}

pub fn decode(assembly: &str, gpu: &Gpu, registers: usize) -> Vec<Instruction> {
    let lines: Vec<(u32, &str)> = assembly.lines().filter_map(syntax::offset_and_text).collect();
    let offsets: Vec<u32> = lines.iter().map(|line| line.0).collect();
    let mut instructions = Vec::new();
    for &(offset, text) in &lines {
        let decoded = Syntax::parse(text)
            .and_then(|syntax| Ok((syntax.lanes, operation(&syntax, gpu, registers, &offsets)?)));
        let (lanes, operation) =
            decoded.unwrap_or_else(|why| (Lanes::default(), Operation::Unknown(why)));
        let (pipe, cycles) = pipe::issue(&operation, lanes.count, gpu);
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").into();
        instructions.push(Instruction { offset, text, lanes, operation, pipe, cycles });
    }
    instructions
}

fn operation(syntax: &Syntax, gpu: &Gpu, registers: usize, offsets: &[u32]) -> Step<Operation> {
    if let Some(number) = syntax.general_registers().find(|&number| number >= registers) {
        return Err(format!("it names r{number}, and the kernel has {registers} registers"));
    }
    match syntax.opcode {
        "sync" if syntax.suffix == "bar" => Ok(Operation::AwaitBarrier),
        "sync" | "nop" => Ok(Operation::Nothing(Pipe::Control)),
        // With no condition it is a workaround that moves a register onto itself.
        "csel" if syntax.condition.is_none() => Ok(Operation::Nothing(Pipe::Integer)),
        "dpas" | "dpasw" => matrix::decode(syntax, gpu),
        "send" => message::decode_send(syntax, gpu),
        "load_block2d" | "store_block2d" => message::decode_block2d(syntax, gpu),
        "load" | "store" => message::decode_access(syntax, gpu),
        name if name.starts_with("atomic_") => message::decode_access(syntax, gpu),
        "goto" | "join" | "if" | "else" | "endif" | "while" | "break" | "cont" | "jmpi"
        | "call" | "ret" => branch::decode(syntax, gpu, offsets).map(Operation::Branch),
        _ => alu::decode(syntax, gpu).map(Operation::Alu),
    }
}
