//! `/v1/rerank`, as Cohere and Jina shape it.

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};
use zelith_embed::Score;

use super::{MAX_TEXTS, usage};
use crate::api::{Fields, random_id, receive};
use crate::response::{ApiResult, json_response};
use crate::state::{Model, Shared};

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
        let results = ranking.results(&scores);
        let json = json!({"id": random_id("rerank-"), "object": "list", "model": name, "results": results, "usage": usage(tokens)});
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
