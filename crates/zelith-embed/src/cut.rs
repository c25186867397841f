//! What is lost of a text that has more tokens than the model takes.

use std::fmt;

/// What was lost of a text that is too long. It reads as the rest of a sentence about that text,
/// such as "has 600 tokens, and was cut to the model's 512".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The size of the text, and how much of it was tokenized.
    pub(crate) bytes: usize,
    pub(crate) bytes_read: usize,
    /// How many tokens that made, and how many of them the model saw.
    pub(crate) tokens: usize,
    pub(crate) kept: usize,
}

impl Cut {
    pub(crate) fn loses_something(&self) -> bool {
        self.bytes_read < self.bytes || self.kept < self.tokens
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, bytes_read, tokens, kept } = self;
        if bytes_read == bytes {
            write!(f, "has {tokens} tokens, and was cut to the model's {kept}")
        } else if kept < tokens {
            write!(f, "has {bytes} bytes, and was cut to the model's {kept} tokens")
        } else {
            write!(
                f,
                "has {bytes} bytes, and was cut to {bytes_read} of them, which make only {kept} tokens"
            )
        }
    }
}
