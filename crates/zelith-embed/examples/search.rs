//! Finds the paragraphs of a folder's `.txt` and `.md` files that best answer a query: embeddings
//! choose a few quickly, and a cross-encoder puts those in order.
//!
//! `cargo run --release -p zelith-embed --example search -- EMBEDDER RERANKER FOLDER QUERY`

use std::error::Error;
use std::path::Path;
use std::{fs, io};

use zelith::Device;
use zelith_embed::{Embedder, Embedding, LoadOptions, Reranker};

const CANDIDATES: usize = 20;
const SHOWN: usize = 5;

struct Paragraph {
    /// Its file and its first line.
    place: String,
    text: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [embedder, reranker, folder, query] = &arguments[..] else {
        return Err("give the folders of an embedder, a reranker and the texts, and a query".into());
    };
    let (device, options) = (Device::auto(), LoadOptions::default());
    let embedder = Embedder::load(embedder, &device, &options)?;
    let reranker = Reranker::load(reranker, &device, &options)?;
    for found in search(&embedder, &reranker, folder.as_ref(), query)? {
        println!("{found}");
    }
    Ok(())
}

/// The best paragraphs, each under its place and score.
pub fn search(
    embedder: &Embedder,
    reranker: &Reranker,
    folder: &Path,
    query: &str,
) -> Result<Vec<String>, Box<dyn Error>> {
    let mut paragraphs = Vec::new();
    read_folder(folder, &mut paragraphs)?;
    if paragraphs.is_empty() {
        return Err(format!("{} has no text in .txt or .md files", folder.display()).into());
    }

    let wanted = embedder.embed_queries(&[query])?.remove(0).vector;
    let texts: Vec<&str> = paragraphs.iter().map(|it| it.text.as_str()).collect();
    let cosine = |it: &Embedding| it.vector.iter().zip(&wanted).map(|(a, b)| a * b).sum::<f32>();
    let embeddings = embedder.embed_documents(&texts)?;
    let nearest = best(CANDIDATES, embeddings.iter().map(cosine).zip(&paragraphs));

    let texts: Vec<&str> = nearest.iter().map(|it| it.1.text.as_str()).collect();
    let scores = reranker.score(query, &texts)?;
    let scored = scores.iter().zip(&nearest).map(|(scored, near)| (scored.score, near.1));
    let shown = best(SHOWN, scored).into_iter();
    Ok(shown.map(|(score, it)| format!("{} ({score:.3})\n{}", it.place, it.text)).collect())
}

fn best<T>(count: usize, scored: impl Iterator<Item = (f32, T)>) -> Vec<(f32, T)> {
    let mut ranked: Vec<_> = scored.collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.truncate(count);
    ranked
}

/// A model reads only the start of a long text, so each paragraph stands for itself.
fn read_folder(folder: &Path, paragraphs: &mut Vec<Paragraph>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            read_folder(&path, paragraphs)?;
        } else if path.extension().is_some_and(|it| it == "txt" || it == "md") {
            let mut is_new = true;
            for (index, line) in String::from_utf8_lossy(&fs::read(&path)?).lines().enumerate() {
                let is_blank = line.trim().is_empty();
                if is_new && !is_blank {
                    let place = format!("{}:{}", path.display(), index + 1);
                    paragraphs.push(Paragraph { place, text: format!("{line}\n") });
                } else if !is_blank && let Some(last) = paragraphs.last_mut() {
                    last.text.extend([line, "\n"]);
                }
                is_new = is_blank;
            }
        }
    }
    Ok(())
}
