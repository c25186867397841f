//! `/v1/embeddings`.

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use zelith_embed::{Embedding, Error};

use super::{MAX_TEXTS, usage};
use crate::api::receive;
use crate::api::texts::Texts;
use crate::response::{ApiError, ApiResult, json_response};
use crate::state::{Model, Shared};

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
            let advice = format!("this model's vectors have {size}");
            return Ok((Err(ApiError::unsupported("dimensions", &advice)), 0));
        }
        let embeddings = match &input {
            Texts::Strings(all) => embedder.embed(all)?,
            Texts::Tokens(all) => embedder.embed_tokens(all).map_err(advise_text)?,
        };
        let tokens = embeddings.iter().map(|it| it.tokens).sum();
        let data: Value =
            embeddings.iter().enumerate().map(|(at, it)| embedding(at, it, as_base64)).collect();
        let mut json = json!({"object": "list", "model": name, "usage": usage(tokens)});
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
