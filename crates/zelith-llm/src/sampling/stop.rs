//! Ends a text before a stop string, which may be spread over several tokens.

use super::Sampling;

/// Passes text on until one of a [`Sampling`]'s stop strings. What may be the start of one is held
/// back, so no part of it is ever given out.
///
/// ```
/// use zelith_llm::{Sampling, StopStrings};
///
/// let mut stop = StopStrings::new(&Sampling::default().stop("END"));
/// assert_eq!(stop.push("The E"), "The ");
/// assert_eq!(stop.push("ND."), "");
/// assert!(stop.is_found());
/// ```
#[derive(Clone, Debug)]
pub struct StopStrings {
    strings: Vec<String>,
    held: String,
    is_found: bool,
}

impl StopStrings {
    /// Watches for those of `sampling`.
    pub fn new(sampling: &Sampling) -> Self {
        Self { strings: sampling.stop.clone(), held: String::new(), is_found: false }
    }

    /// The text that is now known to come before any stop string.
    pub fn push(&mut self, text: &str) -> String {
        if self.is_found {
            return String::new();
        }
        self.held += text;
        // The first to be complete wins, so the result does not depend on how the text was cut.
        let found = self.strings.iter().filter_map(|stop| {
            let start = self.held.find(stop)?;
            Some((start + stop.len(), start))
        });
        if let Some((_, start)) = found.min() {
            self.is_found = true;
            self.held.truncate(start);
            return self.finish();
        }
        let certain = start_of_partial_marker(&self.held, self.strings.iter());
        self.held.drain(..certain).collect()
    }

    /// Whether the text has ended at a stop string.
    pub fn is_found(&self) -> bool {
        self.is_found
    }

    /// What was held back, for when the text ends otherwise.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

/// Where the longest end of `text` begins that more text could make one of `markers`. With no such
/// end, it is the length of `text`.
pub fn start_of_partial_marker(
    text: &str,
    markers: impl Iterator<Item = impl AsRef<str>> + Clone,
) -> usize {
    let starts_one = |&at: &usize| markers.clone().any(|it| it.as_ref().starts_with(&text[at..]));
    text.char_indices().map(|(at, _)| at).find(starts_one).unwrap_or(text.len())
}
