//! The thread behind a queue. It keeps the stream fed, and signals events as the stream passes them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use zelith_error::lock;
use zelith_sys::ze_kernel_timestamp_data_t;

use super::{Flag, Job, Shared, Step, Work, schedule};
use crate::counters;
use crate::device::Card;
use crate::engine::{self, Command, Marker, Stream, Transfer};
use crate::faults::{self, KernelFault, PeerFault};
use crate::migration::Migration;
use crate::settings::SETTINGS;
use crate::sync;

/// What the `slow-kernel` fault adds to each launch.
const SLOWDOWN: Duration = Duration::from_millis(50);

/// Why the worker ends early.
enum Stop {
    Failed(String),
    /// The card is hung or lost, or the queue was destroyed while it waited for an event.
    Abandoned,
}

impl From<engine::Error> for Stop {
    fn from(error: engine::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

enum Completion {
    Signal {
        flag: Arc<Flag>,
        start: Option<Rc<dyn Marker>>,
    },
    /// That many jobs are finished.
    Progress(u64),
    Nothing,
}

/// What is due once the stream passes `marker`.
struct Milestone {
    marker: Rc<dyn Marker>,
    /// The work since the previous milestone.
    work: Vec<Arc<Work>>,
    completion: Completion,
}

struct Worker<'a> {
    shared: &'a Shared,
    card: &'a Card,
    stream: Box<dyn Stream>,
    milestones: VecDeque<Milestone>,
    unmarked_work: Vec<Arc<Work>>,
    /// The newest marker, while nothing has happened after it.
    latest: Option<Rc<dyn Marker>>,
    clock_start: Option<Rc<dyn Marker>>,
}

pub fn run(shared: &Shared, stream: Box<dyn Stream>) {
    let card = &*shared.device.card;
    let mut worker = Worker {
        shared,
        card,
        stream,
        milestones: VecDeque::new(),
        unmarked_work: Vec::new(),
        latest: None,
        clock_start: None,
    };
    match catch_unwind(AssertUnwindSafe(|| worker.serve())) {
        Ok(Ok(()) | Err(Stop::Abandoned)) => {}
        Ok(Err(Stop::Failed(why))) => card.fail(&why),
        Err(_) => card.fail("the queue's thread panicked"),
    }
    // Started work must end before the memory that it names is released.
    drop(worker.stream.mark(false).and_then(|marker| marker.wait()));
    drop(worker);
    shared.has_stopped.store(true, SeqCst);
    sync::wake();
}

impl Worker<'_> {
    fn serve(&mut self) -> Result<(), Stop> {
        let mut taken = 0;
        loop {
            if self.shared.submitted.load(SeqCst) == taken && !self.milestones.is_empty() {
                self.retire_oldest()?;
                continue;
            }
            if !self.shared.await_jobs(taken) {
                return Ok(());
            }
            if !SETTINGS.delay.is_zero() {
                self.drain()?;
                std::thread::sleep(SETTINGS.delay);
            }
            let jobs = std::mem::take(&mut *lock(&self.shared.inbox));
            taken += jobs.len() as u64;
            self.start(jobs)?;
            self.reach(Completion::Progress(taken))?;
        }
    }

    fn start(&mut self, jobs: Vec<Job>) -> Result<(), Stop> {
        // A queue gets either lists and fences, or the entries of an immediate list.
        let mut entries = Vec::new();
        for job in jobs {
            match job {
                Job::Entry(entry) => entries.push(entry),
                Job::List(steps) => steps.iter().try_for_each(|step| self.step(step, true))?,
                Job::Fence(flag) => self.step(&Step::Signal(flag), false)?,
            }
        }
        schedule(entries, self.shared.is_in_order)
            .iter()
            .try_for_each(|step| self.step(step, false))
    }

    fn step(&mut self, step: &Step, may_repeat: bool) -> Result<(), Stop> {
        if !self.card.is_working() {
            return Err(Stop::Abandoned);
        }
        match step {
            Step::Wait(flag) => self.wait(flag)?,
            Step::Run(work) => self.launch(work, may_repeat)?,
            Step::StartClock => self.clock_start = Some(self.stream.mark(true)?.into()),
            Step::Signal(flag) => {
                let start = self.clock_start.take();
                if start.is_some() {
                    self.latest = Some(self.stream.mark(true)?.into());
                }
                self.reach(Completion::Signal { flag: flag.clone(), start })?;
            }
            Step::Reset(flag) => {
                self.drain()?;
                flag.set(false);
            }
            Step::WriteGlobalTimestamp(address) => {
                let marker = self.stream.mark(true)?;
                marker.wait()?;
                self.write(*address, &[self.card.timestamp(marker.time()?)])?;
            }
            Step::WriteKernelTimestamps(events) => {
                self.drain()?;
                for (flag, address) in events {
                    let times =
                        flag.timestamps.as_ref().map(|times| *lock(times)).unwrap_or_default();
                    self.write(*address, &[times.kernelStart, times.kernelEnd].repeat(2))?;
                }
            }
        }
        Ok(())
    }

    fn wait(&mut self, flag: &Arc<Flag>) -> Result<(), Stop> {
        let signals_it = |milestone: &Milestone| matches!(&milestone.completion, Completion::Signal { flag: own, .. } if Arc::ptr_eq(own, flag));
        // The stream is in order, so it need not stop for what it signals itself.
        if flag.is_set() || self.milestones.iter().rev().any(signals_it) {
            return Ok(());
        }
        self.drain()?;
        sync::wait(Duration::MAX, || {
            flag.is_set() || self.shared.is_closed.load(SeqCst) || !self.card.is_working()
        });
        if flag.is_set() { Ok(()) } else { Err(Stop::Abandoned) }
    }

    fn launch(&mut self, work: &Arc<Work>, may_repeat: bool) -> Result<(), Stop> {
        check_allocations(work)?;
        self.account(work)?;
        self.throttle(work)?;
        self.latest = None;
        self.unmarked_work.push(work.clone());
        work.migrations().for_each(Migration::begin_work);
        if may_repeat && work.batch.get().is_none() {
            let batch = self.stream.prepare(&work.commands)?;
            work.batch.get_or_init(|| batch);
        }
        match work.batch.get() {
            Some(Some(batch)) => self.stream.replay(&**batch)?,
            _ => work.commands.iter().try_for_each(|command| self.stream.enqueue(command))?,
        }
        Ok(())
    }

    /// Counts the work, and applies the faults that it triggers.
    fn account(&mut self, work: &Work) -> Result<(), Stop> {
        let (kernel_faults, peer_fault) = {
            let faults = faults::current();
            (faults.kernels.clone(), faults.peer)
        };
        counters::adjust("launches", work.kernels.len() as i64);
        self.card.launches.fetch_add(work.kernels.len() as u64, SeqCst);
        for name in &work.kernels {
            counters::log(format_args!("launches +1 {name}"));
            for (_, fault) in kernel_faults.iter().filter(|(text, _)| name.contains(text)) {
                self.drain()?;
                match fault {
                    KernelFault::Slow => std::thread::sleep(SLOWDOWN),
                    KernelFault::Hang => self.card.hang(),
                    KernelFault::Lose => self.card.reset(),
                }
            }
        }
        if self.shared.is_copy_engine {
            counters::count("copy_engine_commands", work.commands.len() as u64, "");
        }
        if work.peer_accesses > 0 {
            counters::count("peer_accesses", work.peer_accesses, "");
            if peer_fault == Some(PeerFault::DeviceLost) {
                self.card.reset();
            }
        }
        if self.card.is_working() { Ok(()) } else { Err(Stop::Abandoned) }
    }

    fn throttle(&mut self, work: &Work) -> Result<(), Stop> {
        let throttles = faults::current().throttles.clone();
        let mut delay = Duration::ZERO;
        for throttle in throttles.iter().filter(|throttle| throttle.card == self.card.index) {
            let launches = work.commands.iter().filter_map(|command| match command {
                Command::Launch(launch) => Some(launch),
                _ => None,
            });
            for (launch, name) in launches.zip(&work.kernels) {
                if name.contains(&throttle.kernels) {
                    let groups = launch.group_count.into_iter().fold(1, u32::saturating_mul);
                    delay += throttle.per_group * groups;
                }
            }
        }
        if !delay.is_zero() {
            self.drain()?;
            std::thread::sleep(delay);
        }
        Ok(())
    }

    fn write(&mut self, destination: usize, words: &[u64]) -> Result<(), Stop> {
        let transfer =
            Transfer::contiguous(destination, words.as_ptr() as usize, size_of_val(words));
        self.stream.enqueue(&Command::Copy(transfer))?;
        Ok(self.stream.mark(false)?.wait()?)
    }

    /// Has `completion` happen once the stream has done everything so far.
    fn reach(&mut self, completion: Completion) -> Result<(), Stop> {
        let marker = match &self.latest {
            Some(marker) => marker.clone(),
            None => self.latest.insert(self.stream.mark(false)?.into()).clone(),
        };
        self.milestones.push_back(Milestone {
            marker,
            work: std::mem::take(&mut self.unmarked_work),
            completion,
        });
        while let Some(oldest) = self.milestones.front()
            && oldest.marker.is_reached()?
        {
            self.retire_oldest()?;
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Stop> {
        self.reach(Completion::Nothing)?;
        while !self.milestones.is_empty() {
            self.retire_oldest()?;
        }
        Ok(())
    }

    fn retire_oldest(&mut self) -> Result<(), Stop> {
        let Some(Milestone { marker, work, completion }) = self.milestones.pop_front() else {
            return Ok(());
        };
        marker.wait()?;
        work.iter().try_for_each(|work| check_allocations(work))?;
        if let Some(rules) = self.card.broken_rules() {
            let mut kernels: Vec<&str> =
                work.iter().flat_map(|work| &work.kernels).map(|name| &**name).collect();
            kernels.sort_unstable();
            kernels.dedup();
            return Err(Stop::Failed(format!(
                "2D block I/O broke a rule: {rules} (kernels just run: {})",
                kernels.join(", ")
            )));
        }
        work.iter().flat_map(|work| work.migrations()).for_each(Migration::end_work);
        // The client may free memory as soon as it hears of the completion, and expects it back.
        drop(work);
        match completion {
            Completion::Signal { flag, start } => {
                if let (Some(start), Some(timestamps)) = (start, &flag.timestamps) {
                    *lock(timestamps) = self.kernel_timestamps(start.time()?, marker.time()?);
                }
                flag.set(true);
            }
            Completion::Progress(jobs) => {
                self.shared.finished.store(jobs, SeqCst);
                sync::wake();
            }
            Completion::Nothing => {}
        }
        Ok(())
    }

    fn kernel_timestamps(&self, start: Instant, end: Instant) -> ze_kernel_timestamp_data_t {
        let first = SETTINGS.timestamp_start.unwrap_or_else(|| self.card.timestamp(start));
        let last = first.wrapping_add(self.card.ticks(end.saturating_duration_since(start)).max(1));
        let mask = u64::MAX >> (64 - self.card.profile.timestamp_bits.1);
        ze_kernel_timestamp_data_t { kernelStart: first & mask, kernelEnd: last & mask }
    }
}

fn check_allocations(work: &Work) -> Result<(), Stop> {
    match work.allocations.iter().find(|allocation| allocation.is_freed()) {
        None => Ok(()),
        Some(freed) => Err(Stop::Failed(format!(
            "validation error: the {} bytes at {:#x} were freed while queued work used them",
            freed.size, freed.address
        ))),
    }
}
