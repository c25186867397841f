//! Finds how a decoder makes each present of its past and the new token.

use zelith_ops::Op;

use super::{Feedback, TOKENS};
use crate::Graph;
use crate::program::Node;
use crate::view::View;

/// One present: a past, and the new token in or after it.
#[derive(Debug)]
pub(super) struct Join {
    pub feedback: Feedback,
    pub past: View,
    pub new: View,
    pub present: View,
    /// Where the token goes, if the model scatters it into a past that has room.
    pub positions: Option<View>,
}

impl Join {
    pub fn find(graph: &Graph, feedback: Feedback) -> Option<Self> {
        let present = graph.state().outputs[feedback.present].1.clone();
        let node = producer(graph, &present)?;
        let (past, new, positions) = match (&node.op, &node.operands[..]) {
            (Op::Scatter(None), [past, positions, new]) => (past, new, Some(positions.clone())),
            _ => {
                let [past, new] = &node.formula()?.views[..] else { return None };
                is_concatenation(graph, &node, [past, new]).then_some((past, new, None))?
            }
        };
        let program = &graph.state().program;
        let fits = program.is_input(past, feedback.past)
            && program.is_whole(past)
            && present == node.outputs[0]
            && matches!(new.layout.shape[..], [_, _, 1, _]);
        fits.then(|| Self { feedback, past: past.clone(), new: new.clone(), present, positions })
    }
}

fn producer(graph: &Graph, view: &View) -> Option<Node> {
    graph.state().program.producer(view.tensor).cloned()
}

/// The surest way to know a concatenation is to write the same one again.
fn is_concatenation(graph: &Graph, node: &Node, parts: [&View; 2]) -> bool {
    let nodes = graph.state().program.nodes.len();
    let parts = parts.map(|view| graph.value(view.clone()));
    let again = graph.concat(&parts.each_ref(), TOKENS as isize).ok();
    let again = again.and_then(|value| producer(graph, &value.view));
    graph.state().program.nodes.truncate(nodes);
    again.is_some_and(|it| it.value == node.value && it.outputs[0].layout == node.outputs[0].layout)
}
