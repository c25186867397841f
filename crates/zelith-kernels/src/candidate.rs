//! The ways in which a call can be carried out.

use zelith_ir::{Error, Target};
use zelith_ops::{Call, Layout, Op};

use crate::formula::Formula;
use crate::generator::{Generator, unsupported};
use crate::matrix::decode::{self, Decoding};
use crate::matrix::{
    self, Attending, AttentionTiling, ConvMethod, Convolution, Method, Product, RowProduct, Teams,
};
use crate::program::{Buffer, Program};
use crate::rows::{self, Reducing};
use crate::tensor::Tensor;
use crate::{append, map, probe, scatter};

/// One way to carry out a call on a target.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate(Way);

#[derive(Clone, Debug, PartialEq)]
enum Way {
    /// The one kernel of an operation that has no choices.
    Plain,
    Gemm(Method),
    /// A product of a few rows, or a fused one.
    Row(Teams),
    Conv(ConvMethod),
    Attention(AttentionTiling),
    /// Attention for a few queries, split along the keys.
    Decode(Decoding),
}

/// A call's operands as the tensors of a program.
struct Operands {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Operands {
    fn of(call: &Call) -> Self {
        let tensors = |layouts: &[Layout], buffer: fn(usize) -> Buffer| {
            let tensor = |(i, layout): (usize, &Layout)| Tensor::new(buffer(i), layout);
            layouts.iter().enumerate().map(tensor).collect()
        };
        Self {
            inputs: tensors(&call.inputs, Buffer::Input),
            outputs: tensors(&call.outputs, Buffer::Output),
        }
    }

    fn product(&self, op: &Op) -> Option<Product> {
        match op {
            Op::Gemm(gemm) if gemm.is_fused() => None,
            Op::Gemm(gemm) => Some(Product::of_gemm(gemm, &self.inputs, &self.outputs[0])),
            _ => self.convolution(op)?.product(),
        }
    }

    fn row_product(&self, op: &Op) -> Option<RowProduct> {
        let Op::Gemm(gemm) = op else { return None };
        RowProduct::of(gemm, &self.inputs, &self.outputs[0])
    }

    fn product_ways(&self, op: &Op, target: &Target) -> Vec<Way> {
        let methods = self.product(op).map_or(Vec::new(), |it| matrix::methods(&it, target));
        let methods = methods.into_iter().map(Way::Gemm);
        let Some(job) = self.row_product(op) else { return methods.collect() };
        let teams = Teams::for_job(&job, target).into_iter().map(Way::Row);
        if job.is_preferred(target) {
            teams.chain(methods).collect()
        } else {
            methods.chain(teams).collect()
        }
    }

    fn convolution(&self, op: &Op) -> Option<Convolution> {
        let Op::Conv(op) = op else { return None };
        Some(Convolution::new(op, &self.inputs, &self.outputs[0]))
    }

    fn attending(&self, op: &Op) -> Option<Attending> {
        let Op::Attention(op) = op else { return None };
        Some(Attending::new(op, &self.inputs, &self.outputs[0]))
    }

    /// What decides the generated code, and the sizes that decide which is fastest.
    fn describe(&self, op: &Op) -> Option<(String, [usize; 4])> {
        let product = self.product(op).map(|product| (product.describe(), product.extent()));
        let product =
            product.or_else(|| self.row_product(op).map(|job| (job.describe(), job.extent())));
        product.or_else(|| self.attending(op).map(|job| (job.describe(), job.extent())))
    }
}

/// The ways to carry out a valid `call` on `target`, the one expected to be fastest first.
///
/// Matrix products, convolutions and attention have several, or none where the target cannot run
/// them; other operations have one.
pub fn candidates(call: &Call, target: &Target) -> Vec<Candidate> {
    let operands = Operands::of(call);
    let ways: Vec<Way> = match &call.op {
        _ if call.outputs[0].elements() == 0 => vec![Way::Plain],
        Op::Gemm(_) => operands.product_ways(&call.op, target),
        Op::Conv(conv) => {
            let job = Convolution::new(conv, &operands.inputs, &operands.outputs[0]);
            job.methods(target).into_iter().map(Way::Conv).collect()
        }
        op => match operands.attending(op) {
            Some(job) => {
                let tiled = AttentionTiling::for_job(&job, target).into_iter().map(Way::Attention);
                Decoding::of(&job, target).map(Way::Decode).into_iter().chain(tiled).collect()
            }
            None => vec![Way::Plain],
        },
    };
    ways.into_iter().map(Candidate).collect()
}

/// Names the calls that share a tuning result: one operation, types, layout and rough size.
/// `None` where there is nothing to choose.
pub fn tuning_key(call: &Call) -> Option<String> {
    let (form, extent) = Operands::of(call).describe(&call.op)?;
    let size = extent.map(|len| len.next_power_of_two().to_string()).join("x");
    (call.outputs[0].elements() > 0).then(|| format!("{form} {size}"))
}

impl Candidate {
    /// Tells it from the other candidates for a call, and stays the same between runs.
    /// For an operation with choices, it is also the name of the main kernel, except that
    /// `conv_windowed` runs a reduction's.
    pub fn name(&self) -> String {
        match &self.0 {
            Way::Plain => "plain".to_owned(),
            Way::Gemm(method) => format!("gemm_{}", method.name()),
            Way::Row(teams) => format!("gemm_{}", teams.name()),
            Way::Conv(method) => format!("conv_{}", method.name()),
            Way::Decode(_) => "attention_decode".to_owned(),
            Way::Attention(tiling) => format!("attention_{}", tiling.name()),
        }
    }

    /// Whether it runs on XMX, or on whatever the target has in its place.
    pub fn uses_matrix_engines(&self) -> bool {
        match &self.0 {
            Way::Gemm(method) => method.uses_matrix_engines(),
            Way::Conv(method) => method.uses_matrix_engines(),
            Way::Attention(tiling) => tiling.uses_matrix_engines(),
            Way::Plain | Way::Row(_) | Way::Decode(_) => false,
        }
    }

    /// A name to store a verdict under, and a small call that exercises the code that this
    /// candidate has for `call`, to be checked against the CPU on a new device. Any valid, finite
    /// inputs will do. `None` for operations with one plain kernel.
    pub fn probe(&self, call: &Call) -> Option<(String, Call)> {
        let small = match (&self.0, &call.op) {
            (Way::Gemm(method), Op::Gemm(gemm)) => probe::gemm(call, gemm, method),
            (Way::Row(_), Op::Gemm(gemm)) => probe::few_rows(call, gemm),
            (Way::Conv(method), Op::Conv(conv)) => probe::conv(call, conv, method),
            (Way::Attention(tiling), Op::Attention(op)) => {
                probe::attention(call, op, tiling.probe_queries())
            }
            (Way::Decode(decoding), Op::Attention(op)) => {
                probe::decoding(call, op, decoding.probe_keys())
            }
            _ => return None,
        };
        let (form, _) = Operands::of(&small).describe(&small.op)?;
        Some((format!("{} {form}", self.name()), small))
    }

    /// The launches for `call`: the one that it is a candidate for, or that call's probe.
    ///
    /// [`Error::Unsupported`] means that the target cannot run it this way, for want of `f64` say.
    pub fn generate(&self, call: &Call, target: &Target) -> Result<Program, Error> {
        let (operands, name) = (Operands::of(call), self.name());
        let mut generator = Generator { target, program: Program::default() };
        let (g, op) = (&mut generator, &call.op);
        let other_call = || unsupported(&name, "a form for another operation", target);
        match (&self.0, op) {
            _ if call.outputs[0].elements() == 0 => {}
            (Way::Gemm(method), _) => {
                method.generate(g, &name, &operands.product(op).ok_or_else(other_call)?)?;
            }
            (Way::Row(teams), _) => {
                teams.generate(g, &name, &operands.row_product(op).ok_or_else(other_call)?)?;
            }
            (Way::Attention(tiling), _) => {
                tiling.generate(g, &name, &operands.attending(op).ok_or_else(other_call)?)?;
            }
            (Way::Decode(decoding), _) => decode::generate(
                g,
                &name,
                &operands.attending(op).ok_or_else(other_call)?,
                *decoding,
            )?,
            (Way::Conv(method), _) => {
                let job = operands.convolution(op).ok_or_else(other_call)?;
                method.generate(g, &name, &job).ok_or_else(other_call)??
            }
            _ => plain(g, op, &operands).ok_or_else(other_call)??,
        }
        Ok(generator.program)
    }
}

fn plain(
    g: &mut Generator,
    op: &Op,
    Operands { inputs, outputs }: &Operands,
) -> Option<Result<(), Error>> {
    let (formula, output) = (|expr| Formula::new(expr, inputs), &outputs[0]);
    Some(match op {
        Op::Map(expr) => map::map(g, &formula(expr), output),
        Op::Reduce(op) => {
            let (value, epilogue) = (&formula(&op.value), &formula(&op.epilogue));
            let (reduction, space) = (op.reduction, &op.space);
            rows::reduce(g, &Reducing { reduction, space, value, epilogue, output })
        }
        Op::Normalize(op) => {
            let formulas = [&formula(&op.value), &formula(&op.epilogue)];
            rows::normalize(g, op.normalization, op.axes, formulas, output)
        }
        Op::Scan { combine, exclusive } => rows::scan(g, *combine, *exclusive, &inputs[0], output),
        Op::TopK { largest } => rows::top_k(g, *largest, &inputs[0], [output, &outputs[1]]),
        Op::Scatter(combine) => scatter::scatter(g, *combine, inputs, output),
        Op::Append(op) => append::append(g, op, inputs, outputs),
        Op::Gemm(_) | Op::Conv(_) | Op::Attention(_) => return None,
    })
}
