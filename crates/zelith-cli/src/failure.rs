//! How a command's failure is reported, and the status that it ends with.

use std::error::Error;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use crate::console::{self, line, printable};
use crate::interrupt::Interrupted;

/// A compiler's log keeps its lines, behind a bar that shows them to be quoted.
fn report(error: &anyhow::Error) {
    let message = with_causes(error);
    match message.split_once('\n').filter(|_| error.chain().any(holds_compiler_log)) {
        Some((first, log)) => {
            console::error(first);
            log.lines().for_each(|quoted| line(format_args!("  | {}", printable(quoted))));
        }
        None => console::error(message),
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
        console::error(format_args!("internal fault{place}: {cause}; please report it"));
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

/// For a command with a verdict yet to give, which a reader that has gone must not turn into a success.
pub fn allow_closed_pipe(printed: io::Result<()>) -> anyhow::Result<()> {
    match printed.map_err(anyhow::Error::from) {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        printed => printed,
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
