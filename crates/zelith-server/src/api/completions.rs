//! `/v1/completions`, which continues a text with no chat template.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use serde_json::{Map, Value, json};

use super::reply::{Reply, Shape, finish_reason, finite};
use super::sampling::{Generation, MAX_ALTERNATIVES, MAX_CHOICES};
use super::texts::Texts;
use super::{ApiError, ApiResult, Fields, receive};
use crate::language::{Answer, Language, Update};
use crate::state::{Model, Shared};
use crate::syntax::{Part, Syntax};

/// OpenAI's default on this route.
const USUAL_MAX_TOKENS: usize = 16;

pub async fn completions(state: Shared, body: Body) -> ApiResult<Response> {
    receive(&state, body, Model::language, start).await?.send().await
}

fn start(language: &Arc<Language>, fields: &Fields<'_>) -> ApiResult<Reply<Completion>> {
    let (arrival, syntax) = (Instant::now(), &language.syntax);
    let generation = Generation::read(fields, language, USUAL_MAX_TOKENS)?;
    let alternatives = fields.count("logprobs", 0..=MAX_ALTERNATIVES)?;
    let has_log_probabilities = alternatives.is_some();
    let echoes = fields.flag("echo")?.unwrap_or(false);
    if echoes && has_log_probabilities {
        return Err(fields.unsupported("echo", "a prompt's tokens get no log-probabilities"));
    }
    fields.refuse_unless("suffix", |it| it == "", "write the model's own markers in the prompt")?;
    fields.refuse_unless("best_of", |it| it == 1 || it == generation.choices, "use n")?;
    fields.refuse_unless(
        "response_format",
        |it| it["type"] == "text",
        "use /v1/chat/completions",
    )?;
    let prompts = Texts::read(fields, "prompt", MAX_CHOICES)?;
    let count = prompts.count();
    let generation = generation.with_log_probabilities(alternatives, count);
    let places = language.places.take(count * generation.choices)?;

    let (mut answers, mut choices) = (Vec::new(), Vec::new());
    for at in 0..count {
        let (prompt, text) = tokens_and_text(language, &prompts, at)?;
        let room = language.room_after(&prompt, "prompt")?;
        for choice in 0..generation.choices {
            let answer = Answer::new(
                syntax.clone(),
                &prompt,
                generation.settings(choice, room),
                None,
                None,
            )?;
            answers.push((prompt.clone(), answer));
            let echo = if echoes { text.clone() } else { String::new() };
            choices.push(Choice { echo, offset: text.chars().count() });
        }
    }
    let shape = Completion { syntax: syntax.clone(), has_log_probabilities, choices };
    Ok(Reply::new(
        shape,
        &language.name,
        &generation,
        count,
        language.submit(answers, places, arrival)?,
    ))
}

fn tokens_and_text(
    language: &Language,
    prompts: &Texts,
    at: usize,
) -> ApiResult<(Arc<[u32]>, String)> {
    let (tokenizer, blame) = (&language.tokenizer, |error| ApiError::from(error).param("prompt"));
    match prompts {
        Texts::Strings(all) => {
            Ok((tokenizer.encode(&all[at]).map_err(blame)?.into(), all[at].clone()))
        }
        Texts::Tokens(all) => {
            language.room_after(&all[at], "prompt")?;
            Ok((all[at].as_slice().into(), tokenizer.decode(&all[at]).map_err(blame)?))
        }
    }
}

struct Completion {
    syntax: Arc<Syntax>,
    has_log_probabilities: bool,
    choices: Vec<Choice>,
}

struct Choice {
    /// The prompt, until it has been sent.
    echo: String,
    /// The characters before the next token, the prompt's included.
    offset: usize,
}

impl Shape for Completion {
    const ID_PREFIX: &str = "cmpl-";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = Self::OBJECT;

    fn chunks(&mut self, index: usize, update: Update) -> Vec<Value> {
        vec![self.whole(index, update)]
    }

    fn whole(&mut self, index: usize, answer: Update) -> Value {
        let mut text = std::mem::take(&mut self.choices[index].echo);
        for part in &answer.parts {
            if let Part::Content(more) = part {
                text += more;
            }
        }
        let logprobs = self.has_log_probabilities.then(|| self.log_probabilities(index, &answer));
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(&answer)})
    }
}

impl Completion {
    fn log_probabilities(&mut self, index: usize, update: &Update) -> Value {
        let (vocabulary, offset) = (&self.syntax.vocabulary, &mut self.choices[index].offset);
        let name = |token: u32| {
            String::from_utf8_lossy(&vocabulary.tokens[token as usize].bytes).into_owned()
        };
        let (mut tokens, mut chosen, mut top, mut offsets) = (vec![], vec![], vec![], vec![]);
        for (token, found) in &update.log_probabilities {
            tokens.push(name(*token));
            chosen.push(finite(found.chosen));
            let listed = found.top.iter().copied().chain([(*token, found.chosen)]);
            top.push(listed.map(|it| (name(it.0), finite(it.1).into())).collect::<Map<_, _>>());
            offsets.push(*offset);
            // Each character has one byte that continues no other.
            *offset +=
                vocabulary.text_of(*token).iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        }
        json!({"tokens": tokens, "token_logprobs": chosen, "top_logprobs": top, "text_offset": offsets})
    }
}
