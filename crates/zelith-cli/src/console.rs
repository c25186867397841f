//! What goes to standard error, and how the process ends.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::interrupt::Interrupted;

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn line(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Tells the user something that is no error.
pub fn note(message: impl Display) {
    labelled("note", message);
}

/// A bar for work on bytes, which is hidden unless standard error is a terminal.
pub fn byte_progress(label: &str, size: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_message(label.to_owned()).with_finish(ProgressFinish::AndClear))
}

/// `text` with its control characters escaped, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Messages quote names from users' files, which may hold anything.
fn labelled(label: &str, message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(printable).collect();
    line(format_args!("{label}: {}", lines.join("\n")));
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
            labelled("error", with_causes(&error));
            ExitCode::FAILURE
        }
        Err(_) => ExitCode::FAILURE,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Joins an error and its causes, leaving out those that it quotes already.
fn with_causes(error: &anyhow::Error) -> String {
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
        labelled("warning", text);
    }
}
