//! How a filter or a pooling window moves, as a node's attributes say.

use zelith_graph::{Value, Window};
use zelith_ops::MAX_ELEMENTS;

use crate::error::{Result, invalid, require};
use crate::node::Node;

/// The lengths of the axes after batch and channels.
pub fn spatial(x: &Value) -> Result<&[usize]> {
    let lengths = x.shape().get(2..).filter(|lengths| !lengths.is_empty());
    lengths.ok_or_else(|| invalid!("{:?} has no axis after batch and channels", x.shape()))
}

/// An attribute of `count` sizes, none of them below `default`.
pub fn sizes(n: &Node, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = n.ints(name).filter(|given| !given.is_empty()) else {
        return Ok(vec![default; count]);
    };
    let allowed = default as i64..=MAX_ELEMENTS as i64;
    require!(
        given.len() == count && given.iter().all(|size| allowed.contains(size)),
        "its {name} {given:?} should be {count} numbers in {allowed:?}"
    );
    Ok(given.iter().map(|&size| size as usize).collect())
}

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn of(n: &Node) -> Result<Self> {
        let choices = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::Valid),
            ("SAME_UPPER", Self::SameUpper),
            ("SAME_LOWER", Self::SameLower),
        ];
        n.choice("auto_pad", &choices)
    }

    pub fn keeps_size(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares out padding between the two ends.
    pub fn split(self, total: usize) -> (usize, usize) {
        let (less, more) = (total / 2, total.div_ceil(2));
        if self == Self::SameUpper { (less, more) } else { (more, less) }
    }
}

/// A window for each of the axes of these `lengths`.
pub fn windows(n: &Node, lengths: &[usize], taps: &[usize]) -> Result<Vec<Window>> {
    let (rank, auto) = (lengths.len(), AutoPad::of(n)?);
    require!(taps.len() == rank, "a window of {taps:?} does not fit the axes {lengths:?}");
    let (strides, dilations) = (sizes(n, "strides", rank, 1)?, sizes(n, "dilations", rank, 1)?);
    let pads = sizes(n, "pads", 2 * rank, 0)?;
    let window = |axis: usize| {
        let (len, stride) = (lengths[axis], strides[axis]);
        let bare = Window { stride, dilation: dilations[axis], padding: (0, 0) };
        let reach = len.saturating_sub(1) / stride * stride + bare.span(taps[axis]);
        match auto {
            AutoPad::Explicit => Window { padding: (pads[axis], pads[rank + axis]), ..bare },
            AutoPad::Valid => bare,
            _ => Window { padding: auto.split(reach.saturating_sub(len)), ..bare },
        }
    };
    Ok((0..rank).map(window).collect())
}

/// What `Graph::pad` must add to `[n, c, ..]` to stand for the windows' padding.
pub fn amounts(windows: &[Window]) -> Vec<(isize, isize)> {
    let ends = |window: &Window| (window.padding.0 as isize, window.padding.1 as isize);
    [(0, 0); 2].into_iter().chain(windows.iter().map(ends)).collect()
}
