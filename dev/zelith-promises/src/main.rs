//! Runs the release's example that `ZELITH_EXAMPLE` names, which gets all the arguments. With no
//! such variable, it lists them.

use std::process::ExitCode;

type Example = (&'static str, fn() -> ExitCode);

include!(concat!(env!("OUT_DIR"), "/examples.rs"));

fn main() -> Result<ExitCode, &'static str> {
    let Some(wanted) = std::env::var_os("ZELITH_EXAMPLE") else {
        EXAMPLES?.iter().for_each(|(name, _)| println!("{name}"));
        return Ok(ExitCode::SUCCESS);
    };
    let example = EXAMPLES?.iter().find(|(name, _)| wanted == *name);
    Ok(example.ok_or("the release has no such example")?.1())
}
