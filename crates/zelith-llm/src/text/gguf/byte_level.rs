//! Byte-level BPE. A file only names the rule by which a text is first cut into words.

use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use zelith_gguf::Value;

use super::keys::Keys;
use super::vocabulary::{Family, Vocabulary};
use crate::{Error, Result};

const CONTRACTION: &str = "'s|'t|'re|'ve|'m|'ll|'d";
const LETTER: &str = r"\p{L}";
const LETTER_OR_MARK: &str = r"\p{L}\p{M}";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = r"\p{N}{1,3}";
/// A word takes one character before it along, which is mostly a space.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
/// The last space of a run is left for the word after it.
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

struct Rule {
    /// Each cuts the pieces that the one before has left.
    patterns: Vec<String>,
    /// A word that is a token becomes it, even if merges would not lead there.
    takes_whole_words: bool,
    adds_start: bool,
}

impl Rule {
    /// By llama.cpp's names.
    fn named(name: &str) -> Option<Self> {
        let plain = |patterns| Self { patterns, takes_whole_words: false, adds_start: false };
        let tiktoken = |patterns| Self { patterns, takes_whole_words: true, adds_start: true };
        Some(match name {
            "gpt-2" | "phi-2" | "mpt" | "olmo" => plain(vec![gpt2()]),
            "smollm" | "refact" | "starcoder" | "command-r" => {
                plain(vec![DIGIT.to_owned(), gpt2()])
            }
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" => {
                tiktoken(vec![gpt4(LETTER, THREE_DIGITS)])
            }
            "dbrx" | "smaug-bpe" => plain(vec![gpt4(LETTER, THREE_DIGITS)]),
            "qwen2" | "deepseek-r1-qwen" | "stablelm2" => plain(vec![gpt4(LETTER, DIGIT)]),
            "qwen35" => plain(vec![gpt4(LETTER_OR_MARK, DIGIT)]),
            "tekken" | "pixtral" => tiktoken(vec![by_case("", DIGIT)]),
            "gpt-4o" | "llama4" => {
                plain(vec![by_case(&format!("(?i:{CONTRACTION})?"), THREE_DIGITS)])
            }
            "deepseek-coder" => {
                let asian = r"[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}]+";
                plain(
                    [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", asian, DIGIT].map(str::to_owned).into(),
                )
            }
            _ => return None,
        })
    }
}

fn gpt2() -> String {
    format!(r"{CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+")
}

fn gpt4(letters: &str, digits: &str) -> String {
    let symbols = format!(r" ?[^\s{letters}{DIGIT}]+[\r\n]*");
    format!("(?i:{CONTRACTION})|{LEAD}[{letters}]+|{digits}|{symbols}|{SPACES}")
}

/// A capital after a small letter starts a word. llama.cpp knows only ASCII's capitals here; these
/// are the classes that the models were trained with.
fn by_case(ending: &str, digits: &str) -> String {
    let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
    let words = format!("{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}");
    format!(r"{words}|{digits}| ?[^\s{LETTER}{DIGIT}]+[\r\n/]*|{SPACES}")
}

pub fn build(keys: &Keys<'_>, vocabulary: &Vocabulary<'_>) -> Result<Family> {
    let rule = match keys.get("pre", "a string", Value::as_str)? {
        // llama.cpp goes on with a guess, and warns that the answers will be worse.
        None | Some("" | "default") => Err(Error::unsupported(
            "a file that does not name its pre-tokenizer (tokenizer.ggml.pre)",
            "use a newer conversion of the model",
        )),
        Some(name) => Rule::named(name).ok_or_else(|| {
            Error::Unsupported(format!("the pre-tokenizer {name:?} is not supported"))
        }),
    };
    let Rule { patterns, takes_whole_words, adds_start } = rule?;

    let bpe = vocabulary.bpe(vocabulary.listed_merges(keys)?).ignore_merges(takes_whole_words);
    let mut tokenizer = tokenizers::Tokenizer::new(bpe.build().map_err(|error| keys.error(error))?);
    let mut steps = Vec::new();
    for pattern in patterns {
        let split = Split::new(SplitPattern::Regex(pattern), Isolated, false);
        steps.push(split.map_err(|error| keys.error(error))?.into());
    }
    let bytes = ByteLevel::default().add_prefix_space(false).use_regex(false);
    steps.push(bytes.into());
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(bytes));
    Ok(Family { tokenizer, adds_start })
}
