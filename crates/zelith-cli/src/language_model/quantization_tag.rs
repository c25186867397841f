//! Which of a repository's files a tag such as `Q4_K_M` means. The rules are llama.cpp's.

use anyhow::{Result, bail};
use zelith_gguf::PartName;

const DEFAULT_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// Vision encoders, importance matrices and draft models, which lie beside the models.
const SIDECARS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];
const MOST_LISTED: usize = 40;

/// The file, or the first part, among the sorted `names` of `model`'s files.
pub fn choose(names: &[String], tag: Option<&str>, model: &str) -> Result<String> {
    let models: Vec<&str> =
        names.iter().map(String::as_str).filter(|name| is_model(name)).collect();
    let tagged = |tag| models.iter().find(|name| has_tag(name, tag));
    let chosen = match tag {
        Some(tag) => tagged(tag),
        // llama.cpp takes the first of many, which is often the largest.
        None => DEFAULT_TAGS
            .into_iter()
            .find_map(tagged)
            .or(models.first().filter(|_| models.len() == 1)),
    };
    if let Some(name) = chosen {
        return Ok((*name).to_owned());
    }
    if models.is_empty() {
        bail!("{model} has no GGUF model");
    }
    let mut choices: Vec<&str> = models.iter().map(|name| tag_for(name, &models)).collect();
    if choices.len() > MOST_LISTED {
        choices.splice(MOST_LISTED.., ["…"]);
    }
    bail!(
        "{model} has no {} file: write {model}:TAG with one of {}",
        tag.map_or(DEFAULT_TAGS.join(" or "), str::to_owned),
        choices.join(", ")
    )
}

fn is_model(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name);
    file.ends_with(".gguf")
        && !SIDECARS.iter().any(|word| file.contains(word))
        && PartName::parse(file).is_none_or(|part| part.number == 1)
}

/// Only a whole word counts, so that `F16` is not found in `BF16`, nor `Q4_K` in `Q4_K_M`.
fn has_tag(name: &str, tag: &str) -> bool {
    let (name, tag) = (name.to_ascii_lowercase(), tag.to_ascii_lowercase());
    name.match_indices(&tag).any(|(at, _)| {
        (at == 0 || name[..at].ends_with(['-', '.', '/', '_']))
            && name[at + tag.len()..].starts_with(['-', '.'])
    })
}

/// The last word of a file's name, or the whole name where that word would choose another file.
fn tag_for<'a>(name: &'a str, models: &[&str]) -> &'a str {
    let stem = PartName::parse(name).map_or(name.trim_end_matches(".gguf"), |part| part.stem);
    let word = stem.rsplit(['-', '.', '/']).next().unwrap_or(stem);
    let chooses_it = models.iter().find(|other| has_tag(other, word)) == Some(&name);
    if chooses_it && !word.is_empty() { word } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_chooses_a_whole_word_of_a_models_name() {
        let names = [
            "BF16/m-BF16-00001-of-00002.gguf",
            "BF16/m-BF16-00002-of-00002.gguf",
            "README.md",
            "a-mmproj-F16.gguf",
            "m-IQ4_XS.gguf",
            "m-UD-Q4_K_XL.gguf",
            "m.q4_k_m.gguf",
            "m_f16.gguf",
            "n.q4_k_m.gguf",
        ]
        .map(str::to_owned);
        for (tag, want) in
            [("bf16", 0), ("F16", 7), ("Q4_K_XL", 5), ("UD-Q4_K_XL", 5), ("Q4_K_M", 6)]
        {
            assert_eq!(choose(&names, Some(tag), "a/b").unwrap(), names[want]);
        }
        assert_eq!(choose(&names, None, "a/b").unwrap(), names[6]);
        assert_eq!(choose(&names[..4], None, "a/b").unwrap(), names[0]);
        let refusal = |names, tag| choose(names, tag, "a/b").unwrap_err().to_string();
        assert_eq!(
            refusal(&names, Some("Q4_K")),
            "a/b has no Q4_K file: write a/b:TAG with one of BF16, IQ4_XS, Q4_K_XL, q4_k_m, m_f16, n.q4_k_m.gguf"
        );
        assert!(refusal(&names[..6], None).contains("no Q4_K_M or Q8_0 file"));
        assert_eq!(refusal(&names[1..4], Some("F16")), "a/b has no GGUF model");
    }
}
