//! Where a model's settings overrule its `tokenizer.json`, as they do in transformers.

use tokenizers::normalizers::{Lowercase, NormalizerWrapper, Sequence};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::pre_tokenizers::{PreTokenizerWrapper, sequence};

use crate::Result;
use crate::config::Config;

/// `None` if the saved one stands.
pub(crate) fn normalizer(
    config: &Config,
    saved: Option<&NormalizerWrapper>,
) -> Result<Option<NormalizerWrapper>> {
    let mut changed = None;
    // BERT's own tokenizer class obeys these settings. The generic ones keep what was saved.
    let class = config.tokenizer.text("tokenizer_class")?.unwrap_or_default();
    if let Some(&NormalizerWrapper::BertNormalizer(mut bert)) = saved
        && !["PreTrainedTokenizerFast", "TokenizersBackend"].contains(&class)
    {
        let stated = |key: &str| {
            (!config.tokenizer.json[key].is_null()).then(|| config.tokenizer.flag(key)).transpose()
        };
        bert.lowercase = stated("do_lower_case")?.unwrap_or(bert.lowercase);
        bert.strip_accents = stated("strip_accents")?.or(bert.strip_accents);
        bert.handle_chinese_chars =
            stated("tokenize_chinese_chars")?.unwrap_or(bert.handle_chinese_chars);
        changed = Some(bert.into());
    }
    if config.transformer.flag("do_lower_case")? {
        let steps = [Lowercase.into()].into_iter().chain(changed.or_else(|| saved.cloned()));
        changed = Some(Sequence::new(steps.collect()).into());
    }
    Ok(changed)
}

/// XLM-RoBERTa's own class drops the spaces around a text, but many of its saved files would make
/// a token of a final one. `None` if the saved one stands.
pub(crate) fn pre_tokenizer(
    config: &Config,
    saved: Option<&PreTokenizerWrapper>,
) -> Result<Option<PreTokenizerWrapper>> {
    let drops_spaces = match config.tokenizer.text("tokenizer_class")? {
        Some(class) => class.starts_with("XLMRoberta") || class.starts_with("Camembert"),
        None => matches!(config.model.text("model_type")?, Some("xlm-roberta" | "camembert")),
    };
    Ok(match saved {
        Some(saved @ PreTokenizerWrapper::Metaspace(_)) if drops_spaces => {
            Some(sequence::Sequence::new(vec![WhitespaceSplit.into(), saved.clone()]).into())
        }
        _ => None,
    })
}
