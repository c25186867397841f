//! Chats with two clients at once, on one copy of the weights. A third waits for one to leave.
//!
//! `cargo run --release -p zelith-llm --features text --example chat_service -- MODEL [ADDRESS]`,
//! and then `nc 127.0.0.1 9837` in two terminals. Each line is a message.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use zelith::Device;
use zelith_llm::{Engine, LoadOptions, Message, Sampler, Session, Tokenizer};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const SESSIONS: usize = 2;
const MAX_ANSWER: usize = 500;

struct Question {
    session: Session,
    prompt: Vec<u32>,
    /// Takes the answer's tokens, and is dropped at its end.
    reply: Sender<zelith_llm::Result<u32>>,
}

struct Answer {
    sampler: Sampler,
    /// The most tokens that the session may hold.
    end: usize,
    reply: Sender<zelith_llm::Result<u32>>,
}

fn main() -> Result {
    let model = std::env::args().nth(1).ok_or("name a GGUF file or the folder of a model")?;
    let address = std::env::args().nth(2).unwrap_or_else(|| "127.0.0.1:9837".to_owned());
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    serve(model.as_ref(), &Device::auto(), &listener)
}

/// Answers the clients of `listener`, until the model fails.
pub fn serve(model: &Path, device: &Device, listener: &TcpListener) -> Result {
    let mut engine = Engine::load(model, device, &LoadOptions::default().sessions(SESSIONS))?;
    let tokenizer = Arc::new(Tokenizer::load(model)?.context(engine.context()));

    let (ask, questions) = mpsc::channel();
    for _ in 0..SESSIONS {
        let (session, listener) = (engine.open()?, listener.try_clone()?);
        let (tokenizer, ask) = (Arc::clone(&tokenizer), ask.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Err(error) = converse(&client, session, &tokenizer, &ask) {
                    // The client may be gone.
                    writeln!(&client, "error: {error}").ok();
                }
            }
        });
    }
    answer_all(&mut engine, &tokenizer, &questions)
}

/// One client's conversation.
fn converse(
    mut client: &TcpStream,
    session: Session,
    tokenizer: &Tokenizer,
    ask: &Sender<Question>,
) -> Result {
    let mut messages = Vec::new();
    for line in BufReader::new(client).lines() {
        messages.push(Message::user(line?));
        let prompt = tokenizer.encode_chat(&messages)?;
        let mut decoder = tokenizer.decoder(&prompt)?;
        let (reply, tokens) = mpsc::channel();
        ask.send(Question { session, prompt, reply }).map_err(|_| "the model has stopped")?;
        let mut text = String::new();
        for token in tokens {
            let piece = decoder.push(token?)?;
            client.write_all(piece.as_bytes())?;
            text += &piece;
        }
        let rest = decoder.finish()?;
        writeln!(client, "{rest}")?;
        messages.push(Message::assistant(text + &rest));
    }
    Ok(())
}

/// Each step gives every answer in progress its next token. Questions join between steps.
fn answer_all(
    engine: &mut Engine,
    tokenizer: &Tokenizer,
    questions: &Receiver<Question>,
) -> Result {
    let stop_tokens = [engine.config().stop_tokens(), tokenizer.end_tokens()].concat();
    let mut answers: HashMap<Session, Answer> = HashMap::new();
    loop {
        let next =
            if engine.is_idle() { Some(questions.recv()?) } else { questions.try_recv().ok() };
        if let Some(Question { session, prompt, reply }) = next {
            // The earlier turns are still in the KV cache, so only the new one is computed.
            if let Err(error) = engine.prompt(session, &prompt) {
                reply.send(Err(error)).ok();
                continue;
            }
            let mut sampler = Sampler::new(&engine.config().sampling())?;
            sampler.start(&prompt);
            let end = engine.context().min(prompt.len() + MAX_ANSWER);
            answers.insert(session, Answer { sampler, end, reply });
            continue;
        }
        for (session, logits) in engine.step()?.iter() {
            let Some(answer) = answers.get_mut(&session) else { continue };
            let token = answer.sampler.sample(logits)?;
            let goes_on = !stop_tokens.contains(&token)
                && engine.history(session).len() < answer.end
                && answer.reply.send(Ok(token)).is_ok();
            if goes_on {
                engine.append(session, &[token])?;
            } else {
                answers.remove(&session);
            }
        }
    }
}
