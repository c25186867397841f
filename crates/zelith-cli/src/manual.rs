//! `zelith man` and `zelith completions`.

use std::io::Write;

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;

use crate::console;

/// Prints one manual page that covers every subcommand.
pub fn print_page(command: Command) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    Man::new(command.clone()).render(&mut page)?;
    add_subcommands(&command, "ZELITH", &mut page)?;
    Ok(console::stdout().write_all(&page)?)
}

fn add_subcommands(command: &Command, title: &str, page: &mut Vec<u8>) -> Result<()> {
    for subcommand in command.get_subcommands() {
        let title = format!("{title} {}", subcommand.get_name().to_uppercase());
        writeln!(page, ".SH \"{title}\"")?;
        let manual = Man::new(subcommand.clone());
        let mut sections = Vec::new();
        manual.render_synopsis_section(&mut sections)?;
        manual.render_description_section(&mut sections)?;
        manual.render_options_section(&mut sections)?;
        page.extend(String::from_utf8(sections)?.replace("\n.SH ", "\n.SS ").bytes());
        add_subcommands(subcommand, &title, page)?;
    }
    Ok(())
}

/// Prints a completion script.
pub fn print_completions(mut command: Command, shell: clap_complete::Shell) -> Result<()> {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "zelith", &mut script);
    Ok(console::stdout().write_all(&script)?)
}
