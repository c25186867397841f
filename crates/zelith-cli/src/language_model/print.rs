//! The text on standard output, and its speed on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use zelith_llm::{Finish, Text};
use zelith_server::Transcript;

use crate::console;
use crate::interrupt::CtrlC;

/// What follows the text in a pipe or a file.
#[derive(PartialEq)]
pub enum Ending {
    Bare,
    Line,
}

/// Prints `text` until it ends or Ctrl-C is pressed, and returns the content that a `transcript`
/// found in it. `reading` is the number of the prompt's tokens that were read, and their time.
pub fn stream(
    mut text: Text<'_>,
    mut transcript: Option<Transcript>,
    reading: (usize, Duration),
    ending: Ending,
    ctrl_c: &CtrlC,
) -> Result<String> {
    let (mut out, mut busy, mut content) = (console::stdout(), Duration::ZERO, String::new());
    let prompt_len = text.tokens().model().history().len();
    let is_terminal = io::stdout().is_terminal();
    let mut print = |piece: String| {
        out.write_all(if is_terminal { harmless(&piece) } else { piece }.as_bytes())?;
        out.flush()
    };
    let mut print_all = || {
        while !ctrl_c.was_pressed() {
            // A slow reader does not count against the model.
            let start = Instant::now();
            let piece = text.next();
            busy += start.elapsed();
            let Some(piece) = piece.transpose()? else { break };
            print(match &mut transcript {
                Some(transcript) => transcript.push(text.tokens().latest(), &piece),
                None => piece,
            })?;
        }
        if let Some((rest, answer)) = transcript.take().map(Transcript::finish) {
            content = answer;
            print(rest)?;
        }
        anyhow::Ok(())
    };
    let printed = print_all();
    // What follows on the screen needs a line of its own.
    if is_terminal || ending == Ending::Line {
        writeln!(out)?;
    } else if io::stderr().is_terminal() {
        console::line("");
    }
    printed?;

    let tokens = text.tokens();
    match tokens.finish() {
        Some(Finish::Limit) => console::note("the text was cut: --max-tokens allows more"),
        Some(Finish::ContextFull) => console::note("the text was cut: the context is full"),
        _ => {}
    }
    // The first token comes from the prompt's scores, and a stop token takes a step too.
    let steps = tokens.model().history().len() - prompt_len;
    console::line(format_args!(
        "prompt: {} tokens{}; generated: {} tokens{}",
        reading.0,
        speed(reading.0, reading.1),
        tokens.generated(),
        speed(steps, busy)
    ));
    Ok(content)
}

fn speed(tokens: usize, time: Duration) -> String {
    match tokens {
        0 => String::new(),
        _ => format!(", {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    }
}

/// Escapes the control characters that could steer a terminal.
fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        // Text that runs from right to left needs its marks, which act only on their neighbours.
        '\n' | '\t' | '\u{61c}' | '\u{200e}' | '\u{200f}' => character.to_string(),
        _ => console::printable(&character.to_string()),
    };
    text.chars().map(shown).collect()
}
