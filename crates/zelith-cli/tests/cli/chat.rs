//! `zelith chat`, in a real terminal and from a pipe.

use std::fs;

use crate::models::{text_of, with_smollm2, with_tiny};
use crate::process::eventually;
use crate::support::{Folder, Printed, ZELITH, succeeds};
use crate::terminal::Terminal;

fn chat_in_terminal(folder: &Folder, options: &str) -> Terminal {
    let place = folder.join("");
    // The shell must outlive a Ctrl-C, and a handler is not passed on as ignoring it would be.
    let script =
        format!("trap : INT; cd '{}'; '{ZELITH}' chat --device cpu {options}", place.display());
    let terminal = Terminal::running(["-x120", "-y60"], &script);
    terminal.shows(&["Ctrl-D ends it", "\n>"]);
    terminal
}

impl Terminal {
    fn types(&self, text: &str) {
        succeeds(&mut self.tmux(&["send-keys", "-l", text]));
    }

    fn enters(&self, text: &str) {
        self.types(text);
        self.press("Enter");
    }
}

fn chat_from_pipe(folder: &Folder, options: &str, lines: impl AsRef<[u8]>) -> Printed {
    fs::write(folder.join("lines.txt"), lines).unwrap();
    let mut command = folder.zelith(&format!("chat --model tiny {options}"));
    succeeds(command.stdin(fs::File::open(folder.join("lines.txt")).unwrap()))
}

#[test]
fn a_real_model_remembers_the_conversation() {
    let folder = with_smollm2();
    let terminal = chat_in_terminal(&folder, "--model real -n 24 --system Help. --precision f32");
    terminal.enters("My name is Ottoline.");
    terminal.shows(&["generated:", "\n>"]);
    terminal.enters("What is my name?");
    // As transformers 5.17 answers.
    terminal.shows(&["my name?", "My name is Ottoline. I'm a young", "generated:", "\n>"]);
    terminal.press("C-d");
    assert!(!terminal.shows(&["status 0", "icanon"]).contains("-icanon"));
}

#[test]
fn lines_are_edited_and_recalled_and_ctrl_c_stops_only_the_answer() {
    let folder = with_tiny();
    // This model never stops by itself.
    let terminal = chat_in_terminal(&folder, "--model tiny --context 90000 --history typed");
    terminal.types("forget this");
    terminal.shows(&["> forget this"]);
    terminal.press("C-c");
    terminal.shows(&["Ctrl-D ends the chat", "\n>"]);
    terminal.types("llo");
    terminal.press("C-a");
    terminal.enters("He");
    for _ in 0..2 {
        terminal.waits_for_an_answer();
        terminal.press("C-c");
        terminal.shows(&["generated:", "the answer was stopped", "\n>"]);
        terminal.press("C-l");
        terminal.press("Up");
        terminal.shows(&["> Hello"]);
        terminal.press("Enter");
    }
    terminal.waits_for_an_answer();
    terminal.press("C-c");
    terminal.shows(&["the answer was stopped", "\n>"]);
    terminal.enters("/exit");
    assert!(!terminal.shows(&["status 0", "icanon"]).contains("-icanon"));

    let later = chat_in_terminal(&folder, "--model tiny --history typed -n 400 -t 5 --seed 1");
    later.press("Up");
    later.shows(&["> Hello"]);
    later.press("Enter");
    // Its vocabulary has control characters, which are shown escaped.
    later.shows(&["\\u{", "generated: 400 tokens"]);
}

impl Terminal {
    /// Waits until more than a line of an answer is on the screen.
    fn waits_for_an_answer(&self) {
        eventually(|| {
            let screen = self.shows(&[]);
            let latest = screen.rsplit("> Hello").next().unwrap();
            if latest.len() > 200 && !latest.contains("Ctrl-D ends it") {
                Ok(())
            } else {
                Err(screen)
            }
        });
    }
}

#[test]
fn each_answer_is_that_of_the_whole_conversation_until_it_is_cleared() {
    let folder = with_tiny();
    let lines = b"\xef\xbb\xbfone\\\r\ntwo\r\n\r\n\xff\nthree\n/clear\none\\\ntwo";
    let printed = chat_from_pipe(&folder, "-n 6 --system Rhyme.", lines);
    let continued =
        |prompt: &str| text_of(folder.zelith("generate -m tiny --raw -n 6").arg(prompt));
    let turn =
        |text| format!("<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
    let start = format!("<|im_start|>system\nRhyme.{}", turn("one\ntwo"));
    let first = continued(&start);
    let second = continued(&format!("{start}{first}{}", turn("three")));
    assert_eq!(printed.stdout, format!("{first}\n{second}\n{first}\n"));
    assert!(printed.stderr.contains("not UTF-8"), "{}", printed.stderr);
}

#[test]
fn a_full_context_forgets_the_oldest_turns_and_refuses_only_what_cannot_fit() {
    let folder = with_tiny();
    let lines = format!("{}{}\n{}\nlast\n", "Hi\n".repeat(8), "1".repeat(900), "1".repeat(300));
    let notes = chat_from_pipe(&folder, "-n 30 --context 400 --system S", lines).stderr;
    assert_eq!(notes.matches("generated: 30 tokens").count(), 10, "{notes}");
    assert_eq!(notes.matches("does not fit the context of 400").count(), 1, "{notes}");
    assert!((2..5).contains(&notes.matches("messages are forgotten").count()), "{notes}");

    folder.assert_refuses(&mut folder.zelith("chat -m tiny --context 9"), &["raise --context"]);
    let mut clash = folder.zelith("chat -m tiny --history tiny/config.json");
    folder.assert_refuses(&mut clash, &["already uses"]);
    fs::remove_file(folder.join("tiny/tokenizer_config.json")).unwrap();
    folder.assert_refuses(&mut folder.zelith("chat -m tiny"), &["no chat template"]);
}
