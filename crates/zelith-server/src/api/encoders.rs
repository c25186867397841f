//! `/v1/embeddings`, and `/v1/rerank` as Cohere and Jina shape it.

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use zelith_embed::{Embedding, Error, Score};

use super::fields::Texts;
use super::{ApiError, ApiResult, Fields, json_response, random_id, receive};
use crate::state::{Model, Shared};

/// OpenAI's limit.
const MAX_TEXTS: usize = 2048;

pub async fn embeddings(state: Shared, body: Body) -> ApiResult<Response> {
    let (encoder, input, as_base64, dimensions) =
        receive(&state, body, Model::embedder, |encoder, fields| {
            let as_base64 = match fields.text("encoding_format")? {
                None | Some("float") => false,
                Some("base64") => true,
                Some(_) => return Err(fields.error("encoding_format", "must be float or base64")),
            };
            let dimensions = fields.count("dimensions", 1..=usize::MAX)?;
            Ok((encoder.clone(), Texts::read(fields, "input", MAX_TEXTS)?, as_base64, dimensions))
        })
        .await?;
    let name = encoder.name.clone();
    let reply = encoder.run(state.health.clone(), move |embedder| {
        // A part of a vector means something only if the model was trained for that.
        if let Some(wanted) = dimensions
            && let size = embedder.dimensions()?
            && wanted != size
        {
            let problem = format!("is not supported as given: this model's vectors have {size}");
            return Ok((
                Err(ApiError::field("dimensions", problem).code("unsupported_parameter")),
                0,
            ));
        }
        let embeddings = match &input {
            Texts::Strings(all) => embedder.embed(all)?,
            Texts::Tokens(all) => embedder.embed_tokens(all).map_err(advise_text)?,
        };
        let tokens = embeddings.iter().map(|it| it.tokens).sum();
        let data: Value =
            embeddings.iter().enumerate().map(|(at, it)| embedding(at, it, as_base64)).collect();
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        let mut json = json!({"object": "list", "model": name, "usage": usage});
        json["data"] = data;
        Ok((Ok(json_response(&json)), tokens))
    });
    reply.await?
}

/// LangChain sends the tokens of OpenAI's models unless it is told not to.
fn advise_text(mut error: Error) -> Error {
    if let Error::Text { problem, .. } = &mut error {
        *problem += ", or send text (in LangChain, check_embedding_ctx_length=False)";
    }
    error
}

fn embedding(index: usize, embedding: &Embedding, as_base64: bool) -> Value {
    let vector: Value = if as_base64 {
        let bytes: Vec<u8> = embedding.vector.iter().flat_map(|it| it.to_le_bytes()).collect();
        STANDARD.encode(bytes).into()
    } else {
        embedding.vector.as_slice().into()
    };
    let mut json =
        json!({"object": "embedding", "index": index, "truncated": embedding.cut.is_some()});
    json["embedding"] = vector;
    json
}

struct Ranking {
    query: String,
    documents: Vec<String>,
    top: usize,
    returns_documents: bool,
}

pub async fn rerank(state: Shared, body: Body) -> ApiResult<Response> {
    let (encoder, ranking) = receive(&state, body, Model::reranker, |encoder, fields| {
        Ok((encoder.clone(), Ranking::read(fields)?))
    })
    .await?;
    let name = encoder.name.clone();
    let reply = encoder.run(state.health.clone(), move |reranker| {
        let scores = reranker.score(&ranking.query, &ranking.documents)?;
        let tokens: usize = scores.iter().map(|it| it.tokens).sum();
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        let results = ranking.results(&scores);
        let json = json!({"id": random_id("rerank-"), "object": "list", "model": name, "results": results, "usage": usage});
        Ok((json_response(&json), tokens))
    });
    reply.await
}

impl Ranking {
    fn read(fields: &Fields<'_>) -> ApiResult<Self> {
        fields.refuse_unless(
            "max_tokens_per_doc",
            |_| false,
            "texts are cut at the model's length",
        )?;
        let text = |it: &Value| it.as_str().or(it["text"].as_str()).map(str::to_owned);
        let wanted = format!("a list of 1 to {MAX_TEXTS} strings, or of objects with a text");
        let documents = fields.read("documents", wanted, |value| {
            value
                .as_array()
                .filter(|all| (1..=MAX_TEXTS).contains(&all.len()))?
                .iter()
                .map(text)
                .collect()
        })?;
        Ok(Self {
            query: fields.required_text("query")?.to_owned(),
            documents: documents.ok_or_else(|| fields.missing("documents"))?,
            top: fields.count("top_n", 1..=usize::MAX)?.unwrap_or(usize::MAX),
            returns_documents: fields.flag("return_documents")?.unwrap_or(false),
        })
    }

    /// The best first.
    fn results(&self, scores: &[Score]) -> Value {
        let mut ranked: Vec<_> = scores.iter().enumerate().collect();
        ranked.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
        let result = |(index, scored): (usize, &Score)| {
            let mut json = json!({"index": index, "relevance_score": scored.score, "truncated": scored.cut.is_some()});
            if self.returns_documents {
                json["document"] = json!({"text": self.documents[index]});
            }
            json
        };
        ranked.into_iter().take(self.top).map(result).collect()
    }
}
