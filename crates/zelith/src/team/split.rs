//! The words that say how rows are divided.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

/// How rows are divided among the tiles and cards of a [`Device`](crate::Device).
///
/// ```
/// use zelith::Split;
///
/// assert_eq!("rows:64".parse::<Split>()?.to_string(), "rows:64");
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// `auto`: evenly where all are of one model, else by speed.
    #[default]
    Auto,
    /// `even`: the counts differ by one at most.
    Even,
    /// `rows:N`: this many for each in turn, and whatever is left for the last.
    Rows(NonZeroUsize),
    /// `speed`: in proportion to the speed of a matrix product on each, and then to their
    /// speeds in the runs themselves. Rows move away from a card that throttles, and back.
    ///
    /// What is learned holds for all the work of the device. A new division costs a model one new
    /// plan, and the earlier ones stay among its cached plans, with their weights.
    Speed,
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let unknown = || {
            let choices = "auto, even, speed, or rows:N with N above 0";
            invalid!("{word:?} is not a split: choose {choices}")
        };
        match word {
            "auto" => Ok(Self::Auto),
            "even" => Ok(Self::Even),
            "speed" => Ok(Self::Speed),
            _ => (word.strip_prefix("rows:").and_then(|count| count.parse().ok()))
                .map(Self::Rows)
                .ok_or_else(unknown),
        }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Even => f.write_str("even"),
            Self::Rows(count) => write!(f, "rows:{count}"),
            Self::Speed => f.write_str("speed"),
        }
    }
}
