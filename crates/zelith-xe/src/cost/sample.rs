//! Which work-groups of a launch run.

/// The first and the last group stand for themselves: they show how far the operands reach, and
/// are often unlike the rest. Each other one stands for an equal stretch of those between.
pub struct Sample {
    groups: u64,
    len: u64,
}

impl Sample {
    pub fn new(groups: u64, limit: Option<usize>) -> Self {
        Self { groups, len: limit.map_or(groups, |limit| groups.min(limit.max(3) as u64)) }
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn scale(&self) -> f64 {
        self.groups as f64 / self.len as f64
    }

    /// A work-group's number, and how many it stands for.
    pub fn get(&self, index: usize) -> Option<(u64, f64)> {
        let index = index as u64;
        if index >= self.len {
            return None;
        }
        if self.len == self.groups || index == 0 {
            return Some((index, 1.0));
        }
        if index == self.len - 1 {
            return Some((self.groups - 1, 1.0));
        }
        let (inner, stretches) = (u128::from(self.groups - 2), u128::from(self.len - 2));
        let edge = |stretch: u64| 1 + (inner * u128::from(stretch) / stretches) as u64;
        let (start, length) = (edge(index - 1), edge(index) - edge(index - 1));
        // Steps of the golden ratio keep the choices from falling into step with the grid's rows.
        let within = (0.5 + (index - 1) as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        Some((start + (within * length as f64) as u64, length as f64))
    }
}
