//! Finds the lines of standard input that best answer a query: embeddings choose a few quickly,
//! and a cross-encoder puts those in order.
//!
//! `cargo run --release -p zelith-embed --example search -- EMBEDDER RERANKER QUERY <texts.txt`

use std::error::Error;

use zelith::Device;
use zelith_embed::{Embedder, Embedding, LoadOptions, Reranker};

const CANDIDATES: usize = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [embedder, reranker, query] = &arguments[..] else {
        return Err("give the folders of an embedder and a reranker, and a query".into());
    };
    let texts: Vec<String> = std::io::stdin().lines().collect::<Result<_, _>>()?;
    let (device, options) = (Device::auto(), LoadOptions::default());

    let embedder = Embedder::load(embedder, &device, &options)?;
    let wanted = embedder.embed(&[query])?.remove(0).vector;
    let cosine = |it: &Embedding| it.vector.iter().zip(&wanted).map(|(a, b)| a * b).sum();
    let nearest = best_first(embedder.embed(&texts)?.iter().map(cosine), &texts);
    let candidates: Vec<&String> = nearest.iter().take(CANDIDATES).map(|it| it.1).collect();

    let scores = Reranker::load(reranker, &device, &options)?.score(query, &candidates)?;
    for (score, text) in best_first(scores.iter().map(|it| it.score), &candidates) {
        println!("{score:8.3}  {text}");
    }
    Ok(())
}

fn best_first<T>(scores: impl Iterator<Item = f32>, texts: &[T]) -> Vec<(f32, &T)> {
    let mut ranked: Vec<_> = scores.zip(texts).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked
}
