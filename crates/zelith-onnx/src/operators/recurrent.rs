//! RNN, GRU and LSTM, unrolled. The inputs of all steps are projected in one product.

use std::ops::Range;

use zelith_graph::{DType, Graph, Value, Var};

use super::elementwise::Activation;
use super::integer::{self, Codes};
use super::operands::{dims, or_zeros, pick, stack};
use super::row::{Operator, many};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    many("GRU", 7, |g, n| with_floats(g, n, &GRU)),
    many("LSTM", 7, |g, n| with_floats(g, n, &LSTM)),
    many("RNN", 7, |g, n| with_floats(g, n, &RNN)),
];

pub const MICROSOFT_OPERATORS: &[Operator] = &[many("DynamicQuantizeLSTM", 1, quantized_lstm)];

struct Kind {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    /// From the projected input and the states, the next states.
    step: fn(&Cell, &Value, &[Value]) -> Result<Vec<Value>>,
}

const RNN: Kind = Kind { gates: 1, states: 1, activations: &["Tanh"], step: rnn };
const GRU: Kind = Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru };
const LSTM: Kind =
    Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm };

/// A matrix for each direction: `[directions, outputs, inputs]`.
struct Weights {
    values: Value,
    /// If the values are bytes, their scales and any zero points, each `[directions, outputs]`.
    quantization: Option<(Value, Option<Value>)>,
}

impl Weights {
    /// Bytes that are stored `[directions, inputs, outputs]`. The zero points follow the scales.
    fn quantized(g: &Graph, n: &Node, values: usize, scales: usize) -> Result<Self> {
        let values = g.transpose(n.input(values)?, 1, 2)?;
        let [directions, outputs, _] = dims(&values)?;
        let by_output = |parameter: &Value| match parameter.rank() {
            1 => g.broadcast(&g.unsqueeze(parameter, &[1])?, &[directions, outputs]),
            _ => g.broadcast(parameter, &[directions, outputs]),
        };
        let zeros = integer::zero_point(n, scales + 1)?.map(by_output).transpose()?;
        Ok(Self { values, quantization: Some((by_output(n.input(scales)?)?, zeros)) })
    }

    /// Some of one direction's `outputs` for `x`.
    fn apply(
        &self,
        g: &Graph,
        x: &Value,
        direction: usize,
        outputs: Range<usize>,
    ) -> Result<Value> {
        let own = |all: &Value| g.slice(&pick(g, all, 0, direction)?, 0, outputs.clone());
        let values = g.transpose(&own(&self.values)?, 0, 1)?;
        let Some((scales, zeros)) = &self.quantization else { return g.matmul(x, &values) };
        let codes = Codes { values, zero: zeros.as_ref().map(own).transpose()? };
        integer::dynamic_matmul(g, x, &codes, &own(scales)?)
    }
}

/// What one direction keeps from step to step.
struct Cell<'a> {
    g: &'a Graph,
    hidden: usize,
    direction: usize,
    recurrence: &'a Weights,
    bias: Value,
    peepholes: Option<Value>,
    activations: &'a [Activation],
    clip: Option<f64>,
    resets_late: bool,
    couples_gates: bool,
}

impl Cell<'_> {
    /// The parts of the last axis that belong to each gate.
    fn gates<const N: usize>(&self, all: &Value) -> Result<[Value; N]> {
        let parts = self.g.split(all, -1, &[self.hidden; N])?;
        Ok(std::array::from_fn(|gate| parts[gate].clone()))
    }

    /// What `state` adds to some of the gates.
    fn recur(&self, state: &Value, gates: Range<usize>) -> Result<Value> {
        let (g, rows) = (self.g, gates.start * self.hidden..gates.end * self.hidden);
        let product = self.recurrence.apply(g, state, self.direction, rows.clone())?;
        g.add(&product, &g.slice(&self.bias, 0, rows)?)
    }

    fn activate<'p>(&self, which: usize, x: Var<'p>) -> Var<'p> {
        self.activations[which].of(self.clip.map_or(x, |clip| x.max(-clip).min(clip)))
    }
}

fn rnn(cell: &Cell, input: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let sum = cell.g.add(&cell.recur(&states[0], 0..1)?, input)?;
    Ok(vec![cell.g.apply(&sum, |sum| cell.activate(0, sum))?])
}

fn gru(cell: &Cell, input: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let (g, old, width) = (cell.g, &states[0], 2 * cell.hidden);
    let recurred = cell.recur(old, 0..if cell.resets_late { 3 } else { 2 })?;
    let sums = g.add(&g.slice(&recurred, 1, 0..width)?, &g.slice(input, 1, 0..width)?)?;
    let [update, reset] = cell.gates(&g.apply(&sums, |sum| cell.activate(0, sum))?)?;
    let remembered = match cell.resets_late {
        true => g.mul(&reset, &cell.gates::<3>(&recurred)?[2])?,
        false => cell.recur(&g.mul(&reset, old)?, 2..3)?,
    };
    let sum = g.add(&remembered, &cell.gates::<3>(input)?[2])?;
    let new = g.zip(old.dtype(), [&update, &sum, old], |[update, sum, old]| {
        (update.like(1) - update) * cell.activate(1, sum) + update * old
    });
    Ok(vec![new?])
}

fn lstm(cell: &Cell, input: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let (g, old, dtype) = (cell.g, &states[1], input.dtype());
    let [write, read, keep, news] = cell.gates(&g.add(&cell.recur(&states[0], 0..4)?, input)?)?;
    let peep = |sum: &Value, gate: usize, memory: &Value| match &cell.peepholes {
        Some(all) => g.affine(memory, &cell.gates::<3>(all)?[gate], sum),
        None => Ok(sum.clone()),
    };
    let operands = [&peep(&write, 0, old)?, &peep(&keep, 2, old)?, &news, old];
    let memory = g.zip(dtype, operands, |[write, keep, news, old]| {
        let write = cell.activate(0, write);
        let keep = if cell.couples_gates { write.like(1) - write } else { cell.activate(0, keep) };
        keep * old + write * cell.activate(1, news)
    })?;
    let output = g.zip(dtype, [&peep(&read, 1, &memory)?, &memory], |[read, memory]| {
        cell.activate(0, read) * cell.activations[2].of(memory)
    })?;
    Ok(vec![output, memory])
}

/// The activations of all directions, which take their parameters from two shared lists.
fn activations(n: &Node, kind: &Kind, directions: usize) -> Result<Vec<Activation>> {
    let defaults = kind.activations.repeat(directions);
    let given = n.texts("activations").map(|names| names.iter().map(String::as_str).collect());
    let names: Vec<&str> = given.unwrap_or_else(|| defaults.clone());
    require!(names.len() >= defaults.len(), "it needs {} activations", defaults.len());
    let mut lists =
        ["activation_alpha", "activation_beta"].map(|name| n.floats(name).unwrap_or(&[]).iter());
    let mut parameter = |name: &str| lists[usize::from(name == "beta")].next().map(|&v| v.into());
    names.into_iter().map(|name| Activation::named(name, &mut parameter)).collect()
}

fn with_floats(g: &Graph, n: &Node, kind: &Kind) -> Result<Vec<Value>> {
    let [_, weights, recurrence] = n.inputs()?;
    let floats = |values: &Value| Weights { values: values.clone(), quantization: None };
    unroll(g, n, kind, &floats(weights), &floats(recurrence))
}

/// The input is quantized once, and the state in each step.
fn quantized_lstm(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    unroll(g, n, &LSTM, &Weights::quantized(g, n, 1, 8)?, &Weights::quantized(g, n, 2, 10)?)
}

fn unroll(
    g: &Graph,
    n: &Node,
    kind: &Kind,
    weights: &Weights,
    recurrence: &Weights,
) -> Result<Vec<Value>> {
    let ways: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (directions, batch_first) = (n.choice("direction", &ways)?, n.flag("layout", false));
    let turned = |x: &Value| if batch_first { g.transpose(x, 0, 1) } else { Ok(x.clone()) };
    let x = n.input(0)?;
    let (x, dtype, count) = (turned(x)?, x.dtype(), directions.len());
    let ([steps, batch, _], [_, _, hidden]) = (dims(&x)?, dims(&recurrence.values)?);
    let width = kind.gates * hidden;
    require!(
        recurrence.values.shape() == [count, width, hidden]
            && weights.values.shape().starts_with(&[count, width]),
        "the weights {:?} and {:?} do not fit {count} direction(s) of {} gate(s)",
        weights.values.shape(),
        recurrence.values.shape(),
        kind.gates
    );
    let biases =
        g.split(&or_zeros(g, n.optional(3), dtype, &[count, 2 * width])?, 1, &[width; 2])?;
    let lengths = n.optional(4).map(|lengths| g.reshape(lengths, &[batch, 1])).transpose()?;
    let (activations, zeros) =
        (activations(n, kind, count)?, g.full(dtype, &[batch, hidden], 0.0)?);
    n.count_steps(steps * count)?;

    let (mut sequences, mut finals) = (Vec::new(), vec![Vec::new(); kind.states]);
    for (direction, &backwards) in directions.iter().enumerate() {
        let own = |all: &Value| pick(g, all, 0, direction);
        let cell = Cell {
            g,
            hidden,
            direction,
            recurrence,
            bias: own(&biases[1])?,
            peepholes: n.optional(7).map(own).transpose()?,
            activations: &activations[direction * kind.activations.len()..],
            clip: n.float("clip"),
            resets_late: n.flag("linear_before_reset", false),
            couples_gates: n.flag("input_forget", false),
        };
        let projected = g.add(&weights.apply(g, &x, direction, 0..width)?, &own(&biases[0])?)?;
        let initial = (5..5 + kind.states).map(|index| {
            let given = n.optional(index).map(turned).transpose()?;
            own(&or_zeros(g, given.as_ref(), dtype, &[count, batch, hidden])?)
        });
        let mut states = initial.collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![zeros.clone(); steps];
        for step in (0..steps).map(|turn| if backwards { steps - 1 - turn } else { turn }) {
            let mut next = (kind.step)(&cell, &pick(g, &projected, 0, step)?, &states)?;
            outputs[step] = next[0].clone();
            if let Some(lengths) = &lengths {
                let live = g.zip(DType::Bool, [lengths], |[len]| len.greater(step))?;
                outputs[step] = g.select(&live, &next[0], &zeros)?;
                for (next, old) in next.iter_mut().zip(&states) {
                    *next = g.select(&live, next, old)?;
                }
            }
            states = next;
        }
        sequences.push(stack(g, &outputs, &zeros, 0)?);
        finals.iter_mut().zip(states).for_each(|(all, state)| all.push(state));
    }
    let order: &[isize] = if batch_first { &[2, 0, 1, 3] } else { &[0, 1, 2, 3] };
    let sequence = g.permute(&stack(g, &sequences, &zeros, 1)?, order);
    let finals = finals.iter().map(|states| turned(&stack(g, states, &zeros, 0)?));
    std::iter::once(sequence).chain(finals).collect()
}
