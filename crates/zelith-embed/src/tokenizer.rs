//! Texts as the tokens that a model takes.

use rayon::prelude::*;
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{Encoding, PostProcessor, TruncationDirection, TruncationParams};
use zelith_files::read_tokenizer;

use crate::batch::{Padding, Row};
use crate::config::Config;
use crate::error::{invalid, require};
use crate::length::Length;
use crate::{Cut, Error, Result, overrides};

const USUAL_LENGTH: usize = 512;
/// Tokenizing takes some hundred bytes of memory for each byte, so only a part of a long text is
/// tokenized: first this much, and then twice as much until that is enough.
const FIRST_BYTES: usize = 16 << 10;
/// Where the doubling ends, if a text is nearly all spaces or one endless word.
const MOST_BYTES: usize = 512 << 10;
/// It ends later for a model that takes very long texts.
const MOST_BYTES_PER_TOKEN: usize = 32;
/// The tokens at the edge of that part may not be those of the whole text, so this many are spare.
const SPARE_TOKENS: usize = 256;

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The most tokens that the model takes, special ones included.
    pub length: usize,
    pub padding: Padding,
    /// The end that a long text loses.
    side: TruncationDirection,
    /// Whether the model is told which text of a pair a token is from.
    has_types: bool,
}

/// The tokens of as much of a text as the model can take, with no special ones.
#[derive(Clone)]
struct Part {
    encoding: Encoding,
    bytes: usize,
    bytes_read: usize,
}

impl Tokenizer {
    pub fn load(config: &Config, max_length: Option<usize>, takes_pairs: bool) -> Result<Self> {
        let path = config.encoder_folder().join(zelith_files::names::TOKENIZER);
        let unreadable = |error| zelith_files::Error::new(&path, error);
        let mut inner = read_tokenizer(&path)?;
        let Length { stated, counts_after } = Length::read(config, max_length)?;
        let own = inner.get_truncation().map(|truncation| truncation.max_length);
        let token = counts_after.or(inner.get_padding().map(|padding| padding.pad_id));
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        if let Some(normalizer) = overrides::normalizer(config, inner.get_normalizer())? {
            inner.with_normalizer(Some(normalizer)).map_err(unreadable)?;
        }
        if let Some(splitter) = overrides::pre_tokenizer(config, inner.get_pre_tokenizer())? {
            inner.with_pre_tokenizer(Some(splitter));
        }
        let inputs = config.tokenizer.json["model_input_names"].as_array();
        let tokenizer = Self {
            inner,
            length: stated.or(own).unwrap_or(USUAL_LENGTH),
            padding: Padding { token: token.unwrap_or(0), counts_after: counts_after.is_some() },
            side: match config.tokenizer.text("truncation_side")? {
                Some("left") => TruncationDirection::Left,
                _ => TruncationDirection::Right,
            },
            has_types: counts_after.is_none()
                && inputs.is_none_or(|names| names.iter().any(|name| name == "token_type_ids")),
        };
        let (length, special) = (tokenizer.length, tokenizer.special_tokens(takes_pairs));
        require!(
            length > special,
            "a length of {length} leaves no room beside the model's {special} special tokens"
        );
        Ok(tokenizer)
    }

    /// Each text after the prompt.
    pub fn texts(&self, prompt: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Row>> {
        each(texts, |text| match prompt {
            "" => self.row(self.part(text)?, None),
            _ => self.row(self.part(&[prompt, text].concat())?, None),
        })
    }

    /// Each text as the second of a pair. The longer of the two is cut first.
    pub fn pairs(&self, query: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Row>> {
        let query = self.part(query).map_err(|error| cannot_tokenize("query", &error))?;
        each(texts, |text| self.row(query.clone(), Some(self.part(text)?)))
    }

    /// Tokens that a caller made. They are not cut, since that could lose a special one.
    pub fn given(&self, index: usize, tokens: &[u32]) -> Result<Row> {
        let unknown = tokens.iter().find(|&&token| self.inner.id_to_token(token).is_none());
        let problem = if tokens.is_empty() {
            "has no tokens".to_owned()
        } else if tokens.len() > self.length {
            format!("has {} tokens, but the model takes {}: shorten it", tokens.len(), self.length)
        } else if let Some(token) = unknown {
            format!("has the token {token}, which the model lacks: use the model's own tokenizer")
        } else if !self.is_framed(tokens) {
            "lacks the model's opening and closing tokens: use the model's own tokenizer".to_owned()
        } else {
            return Ok(Row { tokens: tokens.to_vec(), types: Vec::new(), cut: None });
        };
        Err(Error::Text { index, problem })
    }

    /// Whether the special tokens are around them. Another tokenizer's ids often all exist.
    fn is_framed(&self, tokens: &[u32]) -> bool {
        let Ok(empty) = self.inner.encode_fast("", true) else { return false };
        let frame = empty.get_ids();
        (0..=frame.len())
            .any(|at| tokens.starts_with(&frame[..at]) && tokens.ends_with(&frame[at..]))
    }

    /// How many tokens of a text precede its own: the prompt's, and special ones before them.
    pub fn prompt_length(&self, prompt: &str) -> Result<usize> {
        let encoding =
            self.part(prompt).and_then(|it| self.inner.post_process(it.encoding, None, true));
        let encoding = encoding.map_err(|error| cannot_tokenize("prompt", &error))?;
        Ok(encoding.len() - usize::from(encoding.get_special_tokens_mask().last() == Some(&1)))
    }

    fn special_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |post| post.added_tokens(is_pair))
    }

    fn row(&self, first: Part, second: Option<Part>) -> tokenizers::Result<Row> {
        let special = self.special_tokens(second.is_some());
        let total = |of: fn(&Part) -> usize| of(&first) + second.as_ref().map_or(0, of);
        let (bytes, bytes_read) = (total(|part| part.bytes), total(|part| part.bytes_read));
        let tokens = total(|part| part.encoding.len()) + special;

        let max_length = self.length - special;
        let how = TruncationParams { max_length, direction: self.side, ..Default::default() };
        let (mut first, mut second) =
            truncate_encodings(first.encoding, second.map(|part| part.encoding), &how)?;
        for encoding in [&mut first].into_iter().chain(&mut second) {
            encoding.take_overflowing();
        }
        let has_types = self.has_types && second.is_some();
        let whole = self.inner.post_process(first, second, true)?;
        let cut = Cut { bytes, bytes_read, tokens, kept: whole.len() };
        Ok(Row {
            tokens: whole.get_ids().to_vec(),
            types: if has_types { whole.get_type_ids().to_vec() } else { Vec::new() },
            cut: Some(cut).filter(Cut::loses_something),
        })
    }

    fn part(&self, text: &str) -> tokenizers::Result<Part> {
        let most = MOST_BYTES.max(self.length.saturating_mul(MOST_BYTES_PER_TOKEN));
        let mut bytes = FIRST_BYTES;
        loop {
            let kept = match self.side {
                TruncationDirection::Right => start_of(text, bytes),
                TruncationDirection::Left => {
                    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
                }
            };
            let encoding = self.inner.encode_fast(kept, false)?;
            let is_enough = encoding.len().saturating_sub(SPARE_TOKENS) > self.length;
            if is_enough || kept.len() == text.len() || bytes >= most {
                return Ok(Part { encoding, bytes: text.len(), bytes_read: kept.len() });
            }
            bytes *= 2;
        }
    }
}

/// Tokenizes on every core, since one cannot keep up with a GPU. The error is the first text's.
fn each(
    texts: &[impl AsRef<str> + Sync],
    row: impl Fn(&str) -> tokenizers::Result<Row> + Sync,
) -> Result<Vec<Row>> {
    let rows: Vec<_> = texts.par_iter().map(|text| row(text.as_ref())).collect();
    let named = |(index, row): (usize, tokenizers::Result<Row>)| {
        row.map_err(|error| Error::Text { index, problem: format!("cannot be tokenized: {error}") })
    };
    rows.into_iter().enumerate().map(named).collect()
}

fn cannot_tokenize(what: &str, error: &tokenizers::Error) -> Error {
    invalid!("the {what} cannot be tokenized: {error}")
}

/// At most `bytes` of `text`. It ends with a whole word, unless that would lose half of it.
fn start_of(text: &str, bytes: usize) -> &str {
    let start = &text[..text.floor_char_boundary(bytes)];
    match start.rfind(char::is_whitespace) {
        Some(end) if start.len() < text.len() && end > bytes / 2 => &start[..end],
        _ => start,
    }
}
