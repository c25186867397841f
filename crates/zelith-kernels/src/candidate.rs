//! The ways in which a call can be carried out.

use zelith_ir::{Error, Target};
use zelith_ops::{Call, Layout, Op};

use crate::formula::Formula;
use crate::program::{Buffer, Generator, Program, Tensor};
use crate::rows::{self, Reducing};
use crate::{map, scatter};

/// One way to carry out a call on a target.
#[derive(Clone, Debug)]
pub struct Candidate {}

/// The ways to carry out a valid `call` on `target`, the one expected to be fastest first.
///
/// Matrix products, convolutions and attention have several; other operations have one.
pub fn candidates(_call: &Call, _target: &Target) -> Vec<Candidate> {
    vec![Candidate {}]
}

/// Names the calls that share a tuning result: one operation, types, layout and rough size.
/// `None` where there is nothing to choose.
pub fn tuning_key(_call: &Call) -> Option<String> {
    None
}

impl Candidate {
    /// Tells it from the other candidates for a call, and stays the same between runs.
    /// The name of its main kernel starts with this.
    pub fn name(&self) -> String {
        "only".to_owned()
    }

    /// Whether it runs on XMX, or on whatever the target has in its place.
    pub fn uses_matrix_engines(&self) -> bool {
        false
    }

    /// A small call that exercises the code that this candidate has for `call`, to be checked
    /// against the CPU on a new device, and a name to store the verdict under. Any finite inputs
    /// will do. `None` for operations with one plain kernel.
    pub fn probe(&self, _call: &Call) -> Option<(String, Call)> {
        None
    }

    /// The launches for `call`: the one that it is a candidate for, or that call's probe.
    ///
    /// [`Error::Unsupported`] means that the target cannot run it this way, for want of `f64` say.
    pub fn generate(&self, call: &Call, target: &Target) -> Result<Program, Error> {
        let tensors = |layouts: &[Layout], buffer: fn(usize) -> Buffer| -> Vec<Tensor> {
            let tensor = |(i, layout): (usize, &Layout)| Tensor {
                buffer: buffer(i),
                layout: layout.clone(),
            };
            layouts.iter().enumerate().map(tensor).collect()
        };
        let (inputs, outputs) =
            (tensors(&call.inputs, Buffer::Input), tensors(&call.outputs, Buffer::Output));
        let (formula, output) = (|expr| Formula::new(expr, &inputs), &outputs[0]);
        let mut generator = Generator { target, program: Program::default() };
        let g = &mut generator;
        match &call.op {
            _ if output.layout.elements() == 0 => {}
            Op::Map(expr) => map::map(g, &formula(expr), output)?,
            Op::Reduce(op) => {
                let (value, epilogue) = (&formula(&op.value), &formula(&op.epilogue));
                let (reduction, space) = (op.reduction, &op.space);
                rows::reduce(g, &Reducing { reduction, space, value, epilogue, output })?;
            }
            Op::Normalize(op) => {
                let formulas = [&formula(&op.value), &formula(&op.epilogue)];
                rows::normalize(g, op.normalization, op.axes, formulas, output)?;
            }
            Op::Scan { combine, exclusive } => {
                rows::scan(g, *combine, *exclusive, &inputs[0], output)?
            }
            Op::TopK { largest } => rows::top_k(g, *largest, &inputs[0], [output, &outputs[1]])?,
            Op::Scatter(combine) => {
                scatter::scatter(g, *combine, [&inputs[0], &inputs[1], &inputs[2]], output)?;
            }
            _ => return Err(crate::unsupported("matrix", "kernels", target)),
        }
        Ok(generator.program)
    }
}
