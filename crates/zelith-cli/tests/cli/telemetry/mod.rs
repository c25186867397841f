//! `smi`, `top`, `serve`, `control` and `metrics`.

mod nvidia;
pub mod serve;
mod smi;
mod sysman;
mod top;

use std::process::Command;
use std::time::Duration;

use zelith_rigs::{FakeCard, FakeLinux};

use crate::support::zelith;

/// A formula, a colour code in its 7-bit and 8-bit forms, and every kind of delimiter.
const HOSTILE_NAME: &str = "=1+\u{1b}[31m\u{9b}\"a\\\",\nb";

/// A B580 with two clients, an idle A770, and a B580 that is asleep.
struct Machine {
    tree: FakeLinux,
    b580: FakeCard,
}

impl Machine {
    fn new() -> Self {
        let tree = FakeLinux::default();
        let b580 = tree.b580(1, "0000:03:00.0");
        tree.a770(0, "0000:08:00.0");
        tree.b580(2, "0000:0c:00.0").set("power/runtime_status", "suspended");
        tree.process(4100, "trainer");
        tree.command_line(4100, "/opt/venv/bin/trainer --model resnet50 --batch-size 256");
        tree.process(52, HOSTILE_NAME);
        let machine = Self { tree, b580 };
        machine.work(1);
        machine
    }

    /// Adds an integrated GPU, which is then the first.
    fn with_integrated(self) -> Self {
        let gpu = self.tree.card(3, "0000:00:02.0", "xe", 0x64a0);
        gpu.xe_gt(0, 0, "rc", 800);
        self.tree.process(900, "compositor");
        self.tree.client(900, 3, &gpu, 900, "drm-resident-gtt:\t512 MiB");
        self
    }

    /// Moves the counters on: the trainer keeps compute 75% busy, the other render 25%.
    fn work(&self, step: u64) {
        for (pid, class, quarters, vram) in [(4100, "ccs", 3, 2048), (52, "rcs", 1, 4096)] {
            let lines = format!(
                "drm-cycles-{class}:\t{}\ndrm-total-cycles-{class}:\t{}\ndrm-resident-vram0:\t{vram} MiB\ndrm-resident-gtt:\t300 KiB",
                step * quarters,
                step * 4
            );
            self.tree.client(pid, 3, &self.b580, pid.into(), &lines);
        }
        self.tree.processor(step * 250_000);
        self.b580.hwmon(&format!("energy1_input={}", 5_000_000_000 + step * 1_000_000));
    }

    /// Runs `body` while the counters move.
    fn while_working<T>(&self, body: impl FnOnce() -> T) -> T {
        let (running, stopped) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let is_running = |_: &u64| {
                    stopped.recv_timeout(Duration::from_millis(20))
                        == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
                };
                (2..).take_while(is_running).for_each(|step| self.work(step));
            });
            let _running = running;
            body()
        })
    }

    fn zelith(&self, line: &str) -> Command {
        let mut command = zelith(line);
        command.arg("--root").arg(self.tree.root());
        command
    }
}

fn has_control_codes(text: &str) -> bool {
    text.chars().any(|character| character.is_control() && character != '\n')
}
