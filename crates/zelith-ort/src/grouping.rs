//! Joins supported nodes into as few partitions as the other nodes allow.
//!
//! A partition runs as one node, so no path may leave it and come back. Each node therefore has a
//! round: the most times that a path to it has left the provider. A round's nodes are a partition.

/// A node. In a list of them, each comes after its sources.
#[derive(Clone, Default)]
pub struct Vertex {
    pub is_supported: bool,
    /// The places of the nodes whose results it uses.
    pub sources: Vec<usize>,
    /// Whether it reads a value that the graph is given in each run.
    pub reads_input: bool,
    pub gives_output: bool,
    /// Whether it gives only shapes, indices or conditions.
    pub is_bookkeeping: bool,
}

/// The places of each partition's nodes. `is_nested` is for a branch or the body of a loop.
pub fn groups(nodes: &[Vertex], is_nested: bool) -> Vec<Vec<usize>> {
    let mut users = vec![Vec::new(); nodes.len()];
    let mut varies = vec![false; nodes.len()];
    for (place, node) in nodes.iter().enumerate() {
        node.sources.iter().for_each(|&source| users[source].push(place));
        varies[place] = node.reads_input || node.sources.iter().any(|&source| varies[source]);
    }

    // Work on weights alone, such as dequantizing them, belongs with the nodes that use them.
    let follows_users = |place: usize| !varies[place] && !users[place].is_empty();
    let mut claimed: Vec<bool> = nodes.iter().map(|node| node.is_supported).collect();
    for place in (0..nodes.len()).rev().filter(|&place| follows_users(place)) {
        claimed[place] &= users[place].iter().any(|&user| claimed[user]);
    }
    let leaves = |source: usize, user: usize| usize::from(claimed[source] && !claimed[user]);
    let mut rounds = vec![0; nodes.len()];
    for (place, node) in nodes.iter().enumerate() {
        let earliest = node.sources.iter().map(|&source| rounds[source] + leaves(source, place));
        rounds[place] = earliest.max().unwrap_or(0);
    }
    for place in (0..nodes.len()).rev().filter(|&place| follows_users(place)) {
        let latest = users[place].iter().map(|&user| rounds[user] - leaves(place, user));
        rounds[place] = latest.min().unwrap_or(0);
    }

    let mut groups = vec![Vec::new(); rounds.iter().max().map_or(0, |last| last + 1)];
    for place in (0..nodes.len()).filter(|&place| claimed[place]) {
        groups[rounds[place]].push(place);
    }
    let is_wanted_outside = |&place: &usize| {
        let is_outside = |&user: &usize| !claimed[user] || rounds[user] != rounds[place];
        nodes[place].gives_output || users[place].iter().any(is_outside)
    };
    groups.retain(|group| {
        let is_whole_model = !is_nested && group.len() == nodes.len();
        // Bookkeeping between onnxruntime's nodes does not repay a trip to the GPU.
        let repays = is_whole_model || group.iter().any(|&place| !nodes[place].is_bookkeeping);
        repays && group.iter().any(is_wanted_outside)
    });
    groups
}

#[cfg(test)]
mod tests {
    use super::{Vertex, groups};

    fn ours(sources: &[usize]) -> Vertex {
        let reads_input = sources.is_empty();
        Vertex { is_supported: true, sources: sources.into(), reads_input, ..Vertex::default() }
    }

    fn theirs(sources: &[usize]) -> Vertex {
        Vertex { is_supported: false, ..ours(sources) }
    }

    fn weights(sources: &[usize]) -> Vertex {
        Vertex { reads_input: false, ..ours(sources) }
    }

    fn output(node: Vertex) -> Vertex {
        Vertex { gives_output: true, ..node }
    }

    #[test]
    fn a_path_through_another_provider_splits_a_partition_and_a_side_branch_does_not() {
        let around = [ours(&[]), theirs(&[0]), output(ours(&[0, 1]))];
        assert_eq!(groups(&around, false), [[0], [2]]);
        let beside = [ours(&[]), theirs(&[]), output(theirs(&[0])), output(ours(&[0, 1]))];
        assert_eq!(groups(&beside, false), [[0, 3]]);
    }

    #[test]
    fn work_on_weights_goes_where_they_are_used() {
        let (late, for_them) = ([weights(&[]), weights(&[0])], weights(&[]));
        let rest = [for_them, ours(&[]), theirs(&[2, 3]), output(ours(&[1, 4]))];
        assert_eq!(groups(&[&late[..], &rest].concat(), false), [vec![3], vec![0, 1, 5]]);
    }

    #[test]
    fn bookkeeping_is_claimed_only_as_a_whole_model() {
        let shape = Vertex { is_bookkeeping: true, ..ours(&[]) };
        assert!(groups(&[shape.clone(), output(theirs(&[0]))], false).is_empty());
        let alone = [output(shape)];
        assert!(groups(&alone, true).is_empty());
        assert_eq!(groups(&alone, false), [[0]]);
    }

    #[test]
    fn nodes_that_nothing_needs_make_no_partition() {
        assert!(groups(&[ours(&[]), output(theirs(&[]))], false).is_empty());
    }
}
