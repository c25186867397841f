//! The pipes of an execution unit, and how long an instruction occupies one.

use serde::{Deserialize, Serialize};

use super::{Opcode, Operation};
use crate::Gpu;

/// Where an instruction runs. Pipes work at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pipe {
    /// Floats of up to 32 bits.
    Float,
    /// Integers of up to 32 bits.
    Integer,
    /// 64 bits.
    Long,
    /// Reciprocals, roots and transcendental functions.
    Math,
    /// `dpas`.
    Matrix,
    /// Messages to memory and to barriers.
    Send,
    /// Branches and waits.
    Control,
}

impl Pipe {
    pub(crate) const ALL: [Self; 7] = [
        Self::Float,
        Self::Integer,
        Self::Long,
        Self::Math,
        Self::Matrix,
        Self::Send,
        Self::Control,
    ];
}

/// Intel publishes 2,048 f16 operations a clock for a core's matrix engines, on Arc A and on Arc B.
/// That is one row of a `dpas` in two clocks.
const CLOCKS_PER_DPAS_ROW: u64 = 2;
/// The math pipe is a quarter as wide as the others, which take one register a clock.
const MATH_SLOWDOWN: u64 = 4;

pub fn issue(operation: &Operation, lanes: usize, gpu: &Gpu) -> (Pipe, u64) {
    match operation {
        Operation::Alu(alu) => {
            let operands = alu.sources.iter().chain([&alu.destination]);
            let widest = operands.map(|operand| operand.ty.size()).max().unwrap_or(1);
            let clocks = |slowdown: u64| {
                ((lanes * widest) as u64 * slowdown).div_ceil(gpu.register_bytes() as u64)
            };
            match alu.opcode {
                Opcode::Math(_) => (Pipe::Math, clocks(MATH_SLOWDOWN)),
                _ if widest == 8 => (Pipe::Long, clocks(1)),
                _ if alu.has_float_result => (Pipe::Float, clocks(1)),
                _ => (Pipe::Integer, clocks(1)),
            }
        }
        Operation::Dpas(dpas) => (Pipe::Matrix, CLOCKS_PER_DPAS_ROW * dpas.rows as u64),
        Operation::Message(_)
        | Operation::Block2d(_)
        | Operation::SignalBarrier(_)
        | Operation::EndOfThread => (Pipe::Send, 1),
        Operation::Nothing(pipe) => (*pipe, 1),
        Operation::Branch(_) | Operation::AwaitBarrier | Operation::Unknown(_) => {
            (Pipe::Control, 1)
        }
    }
}
