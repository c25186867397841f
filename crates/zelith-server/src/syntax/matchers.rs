//! Compiles a grammar with llguidance, for one model's tokens.

use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::rules::Grammar;
use super::{Demand, Opening, Syntax, Vocabulary};

/// Makes matchers for one model. Its tables take a moment to build, so they wait for the first use.
#[derive(Default)]
pub struct Matchers(OnceLock<Result<ParserFactory, String>>);

impl Matchers {
    /// An error says what in a schema cannot be enforced.
    pub fn matcher(
        &self,
        syntax: &Syntax,
        opening: Opening,
        demand: &Demand<'_>,
    ) -> Result<Matcher, String> {
        let mut grammar = Grammar::new(&syntax.vocabulary);
        let start = grammar.answer(syntax, opening, demand)?;
        let lark = grammar.finish(&start);
        let factory = self.0.get_or_init(|| factory(&syntax.vocabulary)).as_ref()?;
        let mut matcher = Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark)));
        // Some faults show only in the first mask. The lines after the first quote the grammar.
        match matcher.compute_mask() {
            Ok(_) => Ok(matcher),
            Err(error) if error.to_string().starts_with("NoExtension") => {
                Err("no value meets it".to_owned())
            }
            Err(error) => Err(error.to_string().lines().next().unwrap_or_default().to_owned()),
        }
    }
}

fn factory(vocabulary: &Vocabulary) -> Result<ParserFactory, String> {
    let word = |(token, text): (u32, &zelith_llm::TokenText)| {
        let is_special = text.is_special || vocabulary.end_tokens.contains(&token);
        let mark = is_special.then_some(TokTrie::SPECIAL_TOKEN_MARKER);
        mark.into_iter().chain(text.bytes.iter().copied()).collect()
    };
    let mut words: Vec<Vec<u8>> = (0..).zip(&vocabulary.tokens).map(word).collect();
    // llguidance needs an end token, and a model may have none. This one has no logit.
    let spare = words.len() as u32;
    words.push(vec![TokTrie::SPECIAL_TOKEN_MARKER, b'$']);
    let trie = TokTrie::from(&TokRxInfo::new(spare + 1, spare), &words)
        .with_eos_tokens(&[&vocabulary.end_tokens[..], &[spare]].concat());
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(|error| error.to_string())?;
    // Its logs and its longer errors quote the answer.
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}
