//! Loop statistics of Xe assembly.

use std::collections::{BTreeSet, HashMap};

/// An innermost loop that holds matrix instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerLoop {
    /// Instructions of every kind, the closing branch included.
    pub instructions: usize,
    /// `dpas` and `dpasw` instructions.
    pub dpas: usize,
}

/// The innermost loops of `assembly` that hold matrix instructions, in order.
pub fn matrix_loops(assembly: &str) -> Vec<InnerLoop> {
    let mut opcodes = Vec::new();
    let mut labels = HashMap::new();
    let mut loops = BTreeSet::new();
    for line in assembly.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, opcodes.len());
        } else if !line.is_empty() {
            let predicated = line.strip_prefix('(').and_then(|rest| rest.split_once(')'));
            let instruction = predicated.map_or(line, |(_, rest)| rest.trim_start());
            let opcode = instruction.split([' ', '.', '(']).next().unwrap_or_default();
            if ["jmpi", "goto", "while", "brc"].contains(&opcode) {
                let backward = instruction.split_whitespace().filter_map(|word| labels.get(word));
                loops.extend(backward.map(|&start| (start, opcodes.len())));
            }
            opcodes.push(opcode);
        }
    }
    let is_matrix = |opcode: &str| opcode.starts_with("dpas");
    loops.retain(|&(start, end)| opcodes[start..=end].iter().any(|opcode| is_matrix(opcode)));
    let innermost = loops.iter().filter(|&outer| {
        !loops.iter().any(|inner| inner != outer && outer.0 <= inner.0 && inner.1 <= outer.1)
    });
    innermost
        .map(|&(start, end)| InnerLoop {
            instructions: end - start + 1,
            dpas: opcodes[start..=end].iter().filter(|opcode| is_matrix(opcode)).count(),
        })
        .collect()
}
