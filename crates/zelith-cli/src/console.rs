//! What goes to standard output and standard error, and how the process ends.

use std::error::Error;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::interrupt::Interrupted;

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

/// Tells the user that a result may not be the one that they meant.
pub fn warning(message: impl Display) {
    labelled("warning", message);
}

/// A bar for work on bytes, which is hidden unless standard error is a terminal.
pub fn byte_progress(label: &str, size: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_message(printable(label)).with_finish(ProgressFinish::AndClear))
}

/// `text` with its control characters escaped, so that it cannot steer a terminal, start a line or
/// reorder what follows it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || steers_layout(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Escapes in JSON's way what [`printable`] would.
pub struct PrintableJson;

impl serde_json::ser::Formatter for PrintableJson {
    fn write_string_fragment<W>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        fragment.chars().try_for_each(|character| {
            match character.is_control() || steers_layout(character) {
                true => write!(writer, "\\u{:04x}", u32::from(character)),
                false => write!(writer, "{character}"),
            }
        })
    }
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

/// A compiler's log keeps its lines, behind a bar that shows them to be quoted.
fn report(error: &anyhow::Error) {
    let message = with_causes(error);
    match message.split_once('\n').filter(|_| error.chain().any(holds_compiler_log)) {
        Some((first, log)) => {
            labelled("error", first);
            log.lines().for_each(|quoted| line(format_args!("  | {}", printable(quoted))));
        }
        None => labelled("error", message),
    }
}

fn holds_compiler_log(error: &(dyn Error + 'static)) -> bool {
    use zelith_runtime::Error::Build;
    matches!(error.downcast_ref(), Some(zelith::Error::Runtime(Build { .. })))
        || matches!(error.downcast_ref(), Some(zelith_oneapi::Error::Build(_)))
}

/// Runs a command and reports its failure. A reader that closes its pipe early is no failure.
pub fn exit_code(command: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    panic::set_hook(Box::new(|fault| {
        let cause = fault.payload_as_str().unwrap_or("no cause given");
        let place = fault.location().map(|place| format!(" at {place}")).unwrap_or_default();
        labelled("error", format_args!("internal fault{place}: {cause}; please report it"));
    }));
    match panic::catch_unwind(AssertUnwindSafe(command)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Ok(Err(error)) if error.is::<Interrupted>() => ExitCode::from(Interrupted::STATUS),
        Ok(Err(error)) => {
            report(&error);
            ExitCode::FAILURE
        }
        Err(_) => ExitCode::FAILURE,
    }
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Joins an error and its causes, leaving out those that it quotes already.
pub fn with_causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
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
