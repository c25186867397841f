use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use zelith_rigs::{FakeCard, FakeLinux, Rig, median, processor_seconds, resident_bytes};
use zelith_telemetry::{Monitor, Options, Source};

const FILES_PER_PROCESS: u32 = 16;
const PROCESSES_PER_CLIENT: u32 = 20;

/// The second that the monitor sees. One passes for each sample, as in `zelith top`.
static SECOND: AtomicU64 = AtomicU64::new(0);

struct Machine {
    tree: FakeLinux,
    cards: Vec<FakeCard>,
    monitor: Monitor,
}

impl Machine {
    fn new(cards: u32, processes: u32) -> Self {
        let tree = FakeLinux::default();
        let cards = (0..cards).map(|n| tree.b580(n, &format!("0000:{:02x}:00.0", n + 3))).collect();
        let now = || Duration::from_secs(SECOND.load(Ordering::Relaxed));
        let monitor =
            Monitor::open(Options::default().sysman(true).root(tree.root()).clock(now)).unwrap();
        let machine = Self { tree, cards, monitor };
        (0..processes).for_each(|pid| machine.start(pid));
        machine
    }

    fn start(&self, pid: u32) {
        self.tree.process(pid, "worker");
        self.tree.command_line(pid, "/usr/bin/worker --model large --batch-size 256");
        (0..FILES_PER_PROCESS).for_each(|fd| self.tree.open(pid, fd, "/dev/null"));
        if pid.is_multiple_of(PROCESSES_PER_CLIENT) {
            let engines = ["rcs", "bcs", "vcs", "vecs", "ccs"]
                .map(|class| format!("drm-cycles-{class}:\t5\ndrm-total-cycles-{class}:\t900\n"));
            let memory = ["system", "gtt", "vram0", "stolen"].map(|region| {
                ["total", "shared", "active", "resident"]
                    .map(|key| format!("drm-{key}-{region}:\t64 KiB\n"))
                    .concat()
            });
            let card = &self.cards[(pid / PROCESSES_PER_CLIENT) as usize % self.cards.len()];
            self.tree.client(
                pid,
                FILES_PER_PROCESS,
                card,
                pid.into(),
                &(memory.concat() + &engines.concat()),
            );
        }
    }

    /// The processor time of one sample, in milliseconds.
    fn sample(&mut self) -> f64 {
        SECOND.fetch_add(1, Ordering::Relaxed);
        let start = processor_seconds();
        let devices = self.monitor.sample().devices;
        let cost = 1e3 * (processor_seconds() - start);
        assert_eq!(devices.len(), self.cards.len());
        assert!(devices.iter().all(|card| card.memory_used_bytes.source() == Some(Source::Sysman)));
        cost
    }

    fn median_sample(&mut self) -> f64 {
        median((0..51).map(|_| self.sample()))
    }
}

fn resident_megabytes() -> f64 {
    resident_bytes() as f64 / 1e6
}

/// Resident memory after 1,000 and 100,000 samples, while clients come and go.
fn memory_over_time(cards: u32, processes: u32) -> (f64, f64) {
    let mut machine = Machine::new(cards, processes);
    let mut early = 0.0;
    let mut client = 0;
    for sample in 1..=100_000 {
        if sample % 20 == 0 {
            machine.tree.exit(client);
            client = (processes + sample) * PROCESSES_PER_CLIENT;
            machine.start(client);
        }
        machine.sample();
        if sample == 1000 {
            early = resident_megabytes();
        }
    }
    (early, resident_megabytes())
}

/// Runs each part in a process of its own, whose Sysman has as many cards as its tree.
pub fn run() {
    let has = |flag: &str| std::env::args().any(|argument| argument == flag);
    let (cards, processes) = if has("--full") { (8, 1000) } else { (2, 40) };
    if has("--memory-part") {
        return memory(cards, processes);
    } else if has("--time-part") {
        return time();
    }
    for (part, cards) in [("--time-part", 8), ("--memory-part", cards)] {
        let rig = Rig::bridge(&vec!["bmg@interpreter"; cards as usize].join(",")).without_checks();
        let mut command = rig.command(std::env::current_exe().unwrap());
        assert!(command.args(std::env::args().skip(1)).arg(part).status().unwrap().success());
    }
}

fn memory(cards: u32, processes: u32) {
    let (early, late) = memory_over_time(cards, processes);
    println!(
        "{cards} cards, {processes} processes: {early:.1} MB after 1,000 samples, {late:.1} MB after 100,000"
    );
    assert!(late < 30.0 && late < early + 1.0, "the target was missed: flat, and under 30 MB");
}

fn time() {
    let [small, large] = [1000, 10_000].map(|processes| {
        let mut machine = Machine::new(8, processes);
        let (first, steady) = (machine.sample(), machine.median_sample());
        let resident = resident_megabytes();
        println!("8 cards, {processes} processes: first sample {first:.1} ms, then {steady:.1} ms; {resident:.1} MB");
        steady
    });
    println!("ten times the processes cost {:.1} times as much", large / small);
    let met = small < 20.0 && large <= 10.0 * small;
    assert!(met, "a target was missed: under 20 ms, and at most ten times");
}
