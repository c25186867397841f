//! What goes to standard output and standard error.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

/// Standard output, whose errors name it.
pub fn stdout() -> impl Write {
    Stdout(io::stdout().lock())
}

struct Stdout(io::StdoutLock<'static>);

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(name_stdout)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(name_stdout)
    }
}

/// The kind stays, since it tells a closed pipe from a failure.
fn name_stdout(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn line(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Tells the user something that is no error.
pub fn note(message: impl Display) {
    labelled("note", message);
}

/// Tells the user why the command failed.
pub fn error(message: impl Display) {
    labelled("error", message);
}

/// Tells the user that a result may not be the one that they meant.
pub fn warning(message: impl Display) {
    labelled("warning", message);
}

/// `text` with its control characters escaped, so that it cannot steer a terminal, start a line or
/// reorder what follows it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// `value` as JSON, which escapes in its own way all that [`printable`] would.
pub fn json(value: &impl Serialize, pretty: bool) -> serde_json::Result<String> {
    let json =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        // Inside a string, JSON has escaped any newline already.
        if character != '\n' && is_unprintable(character) {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    Ok(safe)
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || steers_layout(character)
}

/// Unicode's bidirectional controls, and its separators of lines and paragraphs.
fn steers_layout(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

/// Messages quote names from users' files, which may hold anything, so each is kept to one line.
fn labelled(label: &str, message: impl Display) {
    line(format_args!("{label}: {}", printable(message.to_string().trim_end())));
}

/// Prints the libraries' warnings.
pub fn warnings<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Warnings.with_filter(LevelFilter::WARN)
}

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        warning(text);
    }
}
