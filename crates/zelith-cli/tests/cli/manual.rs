use crate::support::{closed_pipe, exits_with, succeeds, zelith};

#[test]
fn the_manual_has_a_section_for_every_command_in_the_help() {
    let help = succeeds(&mut zelith("--help")).stdout;
    let page = succeeds(&mut zelith("man")).stdout;
    let listing = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    for command in listing.lines().filter_map(|line| line.split_whitespace().next()) {
        let heading = format!(".SH \"ZELITH {}\"", command.to_uppercase());
        assert!(command == "help" || page.contains(&heading), "no section for {command}");
    }
    assert!(page.contains(".SH \"ZELITH SMI DMON\""));
}

#[test]
fn bash_accepts_its_completions() {
    let script = succeeds(&mut zelith("completions bash")).stdout;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("zelith.bash"), script).unwrap();
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", "source zelith.bash && complete -p zelith"]).current_dir(&folder);
    assert!(succeeds(&mut bash).stdout.contains("_zelith"));
}

#[test]
fn a_malformed_command_line_has_status_2() {
    assert!(exits_with(2, &mut zelith("completions cobol")).stderr.contains("bash"));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    for line in ["man", "completions zsh"] {
        assert_eq!(succeeds(zelith(line).stdout(closed_pipe())).stderr, "");
    }
}
