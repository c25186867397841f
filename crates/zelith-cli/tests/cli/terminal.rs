//! A real terminal: a tmux server of the test's own.

use std::process::Command;

use tempfile::TempDir;
use zelith_rigs::debian;

use crate::process::eventually;
use crate::support::succeeds;

/// Its folder is where the script runs.
pub struct Terminal(pub TempDir);

impl Terminal {
    /// Runs `script`, then shows its status and the terminal's modes.
    pub fn running([width, height]: [&str; 2], script: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let script = format!("{script}; echo status $?; stty -a | grep -o '.icanon'; read -r _");
        let mut start = terminal.tmux(&["-f", "/dev/null", "new-session", "-d", width, height]);
        succeeds(start.current_dir(&terminal.0).args(["sh", "-c", &script]));
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> Command {
        let mut tmux = debian(&["tmux"]).command("tmux");
        tmux.env("LC_ALL", "C.UTF-8")
            .env_remove("TMUX")
            .arg("-S")
            .arg(self.0.path().join("socket"))
            .args(arguments);
        tmux
    }

    pub fn press(&self, key: &str) {
        succeeds(&mut self.tmux(&["send-keys", key]));
    }

    /// Waits until the screen has all of `parts`, in that order.
    #[track_caller]
    pub fn shows(&self, parts: &[&str]) -> String {
        eventually(|| {
            let screen =
                squeezed(&succeeds(&mut self.tmux(&["capture-pane", "-p"])).stdout).join("\n");
            let found =
                parts.iter().try_fold(screen.as_str(), |rest, part| Some(rest.split_once(part)?.1));
            if found.is_some() { Ok(screen) } else { Err(screen) }
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).output();
    }
}

/// Each line with single spaces between its words.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
