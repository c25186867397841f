//! Einstein summation, as a chain of batched matrix products.

use std::collections::BTreeMap;

use zelith_graph::{Graph, Value, broadcast_shape};
use zelith_ops::MAX_RANK;

use super::matrix::matmul;
use super::operands::axes_from;
use super::row::{Operator, one};
use crate::error::{Result, invalid, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

/// A letter's code, or for an axis under an ellipsis a number that is below every letter's.
type Label = u8;

/// The labels of a term, where an ellipsis stands for the last `spare` of the unnamed axes.
fn labels(term: &str, spare: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (head, tail) = term.split_once("...").unwrap_or((term, ""));
    let letters = head.bytes().chain(tail.bytes()).all(|byte| byte.is_ascii_alphabetic());
    require!(letters, "{term:?} is not a term of an equation");
    let spare = if term.contains("...") { spare(head.len() + tail.len()) } else { 0 };
    let unnamed = (MAX_RANK - spare) as Label..MAX_RANK as Label;
    Ok(head.bytes().chain(unnamed).chain(tail.bytes()).collect())
}

/// A tensor with a different label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

impl Term {
    /// Broadcasts to the labels' lengths, and takes the diagonal where one is repeated.
    fn new(
        g: &Graph,
        x: &Value,
        given: &[Label],
        lengths: &BTreeMap<Label, usize>,
    ) -> Result<Self> {
        let shape =
            |labels: &[Label]| labels.iter().map(|label| lengths[label]).collect::<Vec<_>>();
        let (value, mut labels) = (g.broadcast(x, &shape(given))?, given.to_vec());
        labels.sort_unstable();
        labels.dedup();
        if labels.len() == given.len() {
            return Ok(Self { value, labels: given.to_vec() });
        }
        let diagonal = g.map(x.dtype(), &shape(&labels), |at| {
            let index =
                given.iter().map(|label| at.position(labels.partition_point(|l| l < label)));
            at.lookup(&value, &index.collect::<Vec<_>>())
        })?;
        Ok(Self { value: diagonal, labels })
    }

    fn those(&self, chosen: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(chosen).collect()
    }

    /// The tensor with these axes in this order, summed over the others.
    fn arranged(&self, g: &Graph, kept: &[Label]) -> Result<Value> {
        let order = [kept, &self.those(|label| !kept.contains(label))].concat();
        let axis = |label: &Label| self.labels.iter().position(|own| own == label);
        let axes: Vec<_> = order.iter().filter_map(axis).map(|axis| axis as isize).collect();
        let (value, summed) = (g.permute(&self.value, &axes)?, axes_from(kept.len(), &self.value));
        if summed.is_empty() { Ok(value) } else { g.squeeze(&g.sum(&value, &summed)?, &summed) }
    }

    /// The product with `other`, summed over every label that is not `needed`.
    fn times(&self, g: &Graph, other: &Self, needed: &[Label]) -> Result<Self> {
        let batch = self.those(|label| other.labels.contains(label) && needed.contains(label));
        let depth = self.those(|label| other.labels.contains(label) && !needed.contains(label));
        let own = |label: &Label| needed.contains(label) && !batch.contains(label);
        let (rows, columns) = (self.those(own), other.those(own));
        let left = self.arranged(g, &[&batch[..], &rows, &depth].concat())?;
        let right = other.arranged(g, &[&batch[..], &depth, &columns].concat())?;
        let matrices = |x: &Value, row_axes: usize| {
            let (leading, rest) = x.shape().split_at(batch.len());
            let (rows, columns) = rest.split_at(row_axes);
            g.reshape(x, &[leading, &[rows.iter().product(), columns.iter().product()]].concat())
        };
        let product = matmul(g, &matrices(&left, rows.len())?, &matrices(&right, depth.len())?)?;
        let shape = [
            &left.shape()[..batch.len() + rows.len()],
            &right.shape()[batch.len() + depth.len()..],
        ];
        let labels = [batch, rows, columns].concat();
        Ok(Self { value: g.reshape(&product, &shape.concat())?, labels })
    }
}

fn einsum(g: &Graph, n: &Node) -> Result<Value> {
    let equation = n.text("equation").ok_or_else(|| missing("equation"))?.replace(' ', "");
    let (left, right) = equation.split_once("->").unzip();
    let (terms, inputs) = (left.unwrap_or(&equation).split(','), n.all_inputs()?);
    let mismatch = || invalid!("the equation {equation:?} does not fit its operands");
    require!(terms.clone().count() == inputs.len(), "{}", mismatch());

    let (mut given, mut lengths, mut uses) = (Vec::new(), BTreeMap::new(), [0usize; 128]);
    for (term, x) in terms.zip(&inputs) {
        let labels = labels(term, |letters| x.rank().saturating_sub(letters))?;
        require!(labels.len() == x.rank(), "{}", mismatch());
        for (&label, &len) in labels.iter().zip(x.shape()) {
            let known = lengths.entry(label).or_insert(len);
            *known = broadcast_shape(&[&[*known], &[len]]).map_err(|_| mismatch())?[0];
            uses[usize::from(label)] += 1;
        }
        given.push(labels);
    }
    let unnamed = |label: Label| usize::from(label) < MAX_RANK;
    let all = lengths.keys().copied();
    let output = match right {
        Some(term) => labels(term, |_| all.filter(|&label| unnamed(label)).count())?,
        None => all.filter(|&label| unnamed(label) || uses[usize::from(label)] == 1).collect(),
    };
    require!(output.iter().all(|label| lengths.contains_key(label)), "{}", mismatch());

    let mut take = |place: usize| {
        given[place].iter().for_each(|&label| uses[usize::from(label)] -= 1);
        let later = lengths.keys().copied().filter(|&label| uses[usize::from(label)] > 0);
        let needed: Vec<Label> = later.chain(output.iter().copied()).collect();
        Term::new(g, inputs[place], &given[place], &lengths).map(|term| (term, needed))
    };
    let (mut product, _) = take(0)?;
    for place in 1..inputs.len() {
        let (term, needed) = take(place)?;
        product = product.times(g, &term, &needed)?;
    }
    product.arranged(g, &output)
}
