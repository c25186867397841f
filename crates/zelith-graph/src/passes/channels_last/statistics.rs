//! Group and instance norms of channels-last images, as two reductions and a map.
//!
//! The norm's own kernel gives each row to one work-group. Here a row is a few channels of every
//! pixel, so that kernel would use a sliver of each cache line, and few of the cores.

use zelith_ops::{BinaryOp, Combine, Op, Reduction, Term, TermId, Terms, UnaryOp};

use crate::formula::Formula;
use crate::ops::reduce_op;
use crate::program::{Node, Program};
use crate::view::View;

/// The nodes that compute the layer norm `node`, whose rows follow its first `outer` axes.
pub(super) fn spell_out(
    program: &mut Program,
    node: &Node,
    outer: usize,
    epsilon: f32,
) -> Vec<Node> {
    let (x, output) = (node.value.clone().unwrap_or_default(), &node.outputs[0].layout);
    let (space, dtype) = (&output.shape, output.dtype.computed_as());
    let mut nodes = Vec::new();
    // Adds the node for a function of each row's mean of `value`, and gives its view over the space.
    let mut statistic = |value: Formula, finish: &dyn Fn(&mut Formula, TermId)| -> View {
        let mut epilogue = Formula::computed();
        let len = epilogue.number(dtype, space[outer..].iter().product::<usize>() as f64);
        let mean = epilogue.push(Term::Binary(BinaryOp::Div, TermId(0), len));
        finish(&mut epilogue, mean);
        let mut result = program.result(dtype, &space[..outer]);
        let op: Op = reduce_op(Reduction::Fold(Combine::Sum), space.clone());
        let reduce = Node::new(node.name.clone(), op, Vec::new(), Some(value));
        nodes.push(Node { epilogue: Some(epilogue), outputs: vec![result.clone()], ..reduce });
        result.layout.shape = space.clone();
        result.layout.strides.resize(space.len(), 0);
        result
    };

    let mut centred = x.clone();
    let (value, mean) = (centred.root(), centred.read(statistic(x, &|_, _| {})));
    let difference = centred.push(Term::Binary(BinaryOp::Sub, value, mean));
    let mut squares = centred.clone();
    squares.push(Term::Binary(BinaryOp::Mul, difference, difference));
    let factor = centred.read(statistic(squares, &|formula, variance| {
        let (epsilon, one) = (formula.number(dtype, epsilon.into()), formula.number(dtype, 1.0));
        let padded = formula.push(Term::Binary(BinaryOp::Add, variance, epsilon));
        let deviation = formula.push(Term::Unary(UnaryOp::Sqrt, padded));
        formula.push(Term::Binary(BinaryOp::Div, one, deviation));
    }));
    centred.push(Term::Binary(BinaryOp::Mul, difference, factor));
    nodes.push(Node { outputs: node.outputs.clone(), ..Node::map(node.name.clone(), centred) });
    nodes
}
