//! A sub-group's lines of the operand that does not pass through local memory.

use zelith_ir::{Element, Value};
use zelith_ops::DType;

use super::{FRAGMENT_BYTES, FRAGMENTS, HELD_LINES, LANES};
use crate::matrix::engine::format;
use crate::matrix::source::{
    Biased, Corner, Cursor, DEPTH, Edge, Factors, RUN, Reader, Source, chained,
};
use crate::recorder::{Index, Recorder};

/// Whether a lane can read a line of `source` in long vectors, to be multiplied as `dtype`.
pub(super) fn takes(source: &Source, dtype: DType) -> bool {
    let grain = source.grain();
    let is_plain = match source.without_experts() {
        Source::Dense(_) | Source::Patches(_) => source.dtype() == dtype,
        Source::Blocks(_) => true,
        _ => false,
    };
    is_plain && grain.axis == DEPTH && grain.width * dtype.size() >= FRAGMENT_BYTES / 2
}

pub(super) struct HeldLines<'k> {
    /// For each of a lane's lines, the cursor that covers a slice of a step.
    elements: Vec<Cursor<'k>>,
    /// The same for the scales of codes that are multiplied [without them](Biased). Else empty.
    scales: Vec<Cursor<'k>>,
    biased: Option<(Biased, Value<'k>)>,
    /// The elements that are joined into words at once.
    joined: usize,
}

/// What a lane holds for one step.
pub(super) struct Step<'k> {
    /// For each of its lines, the operand of each matrix instruction.
    pub fragments: Vec<Vec<Value<'k>>>,
    pub scaling: Option<Scaling<'k>>,
}

/// What bare codes lack.
pub(super) struct Scaling<'k> {
    pub biased: Biased,
    /// The operand that cancels their bias.
    pub zeros: Value<'k>,
    /// Of each line.
    pub factors: Vec<Factors<'k>>,
}

impl<'k> HeldLines<'k> {
    /// The lines from `corner` on, as `dtype`. They meet `staged_lines` of the other operand.
    pub fn new(
        k: &'k Recorder,
        (source, batch): (&Source, &[Index<'k>]),
        corner: [Index<'k>; 2],
        dtype: DType,
        staged_lines: usize,
    ) -> Self {
        let depth = FRAGMENTS * FRAGMENT_BYTES / dtype.size();
        let deep = source.longest_line().min(depth);
        let cursors = |reader: Reader<'k>| {
            let line = |line: usize| {
                let corner = |at: usize| Corner::new(corner[0] + k.lane() + line, corner[1] + at);
                chained((0..depth).step_by(deep).map(|at| reader(corner(at), [1, deep])).collect())
            };
            (0..HELD_LINES).step_by(LANES).map(line).collect()
        };
        if let Source::Blocks(blocks) = source.without_experts()
            && deep == RUN
            && let Some(biased) = Biased::of(blocks.blocks, format(dtype), staged_lines)
        {
            let matrix = source.matrix_at(k, batch);
            return Self {
                elements: cursors(blocks.biased(k, &matrix, biased)),
                scales: cursors(blocks.factors(k, &matrix)),
                biased: Some((biased, biased.negated_zeros(k))),
                joined: 8,
            };
        }
        let elements = cursors(source.reader_as(k, batch, dtype));
        // Intel's compiler joins computed elements with the fewest moves eight at a time.
        let joined = if source.is_blocks() { 8 } else { 16 };
        Self { elements, scales: Vec::new(), biased: None, joined }
    }

    /// Starts to read the step at `depth`.
    pub fn fetch(&self, depth: Index<'k>, edge: Edge) -> impl FnOnce() -> Step<'k> {
        let start = |line: &Cursor<'k>| line(depth, edge);
        let [elements, scales] =
            [&self.elements, &self.scales].map(|lines| Vec::from_iter(lines.iter().map(start)));
        let (biased, joined) = (self.biased, self.joined);
        move || {
            let fragments = |line: Vec<Value<'k>>| {
                line.chunks(line.len() / FRAGMENTS).map(|it| as_words(it, joined)).collect()
            };
            let factors = |line: Vec<_>| Factors { scale: line[0], offset: line.get(1).copied() };
            Step {
                fragments: elements.into_iter().map(|line| fragments(line())).collect(),
                scaling: biased.map(|(biased, zeros)| {
                    let factors = scales.into_iter().map(|line| factors(line())).collect();
                    Scaling { biased, zeros, factors }
                }),
            }
        }
    }
}

fn as_words<'k>(elements: &[Value<'k>], joined: usize) -> Value<'k> {
    let k = elements[0].kernel();
    let parts = elements.chunks(joined).map(|part| k.vector(part).bitcast_to(Element::U32));
    k.vector(&parts.flat_map(Value::components).collect::<Vec<_>>())
}
