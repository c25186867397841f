//! Continuous batching. Between any two steps of the engine, answers join, end and are abandoned.

use std::collections::VecDeque;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::Receiver;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use zelith_llm::{Engine, ErrorKind, Result, Session};

use super::{Job, STACK, Update};
use crate::error::is_final;
use crate::health::Health;
use crate::metrics::Series;
use crate::response::{ApiError, ApiResult};

pub struct Scheduler {
    engine: Engine,
    arrivals: Receiver<Job>,
    waiting: VecDeque<Job>,
    running: Vec<(Session, Job)>,
    /// Rayon's global pool may be busy tokenizing for an encoder.
    samplers: ThreadPool,
    series: Series,
}

impl Scheduler {
    pub fn new(engine: Engine, arrivals: Receiver<Job>, series: Series) -> io::Result<Self> {
        let threads = engine.sessions().min(rayon::current_num_threads());
        let samplers = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK).build();
        let (samplers, waiting) = (samplers.map_err(io::Error::other)?, VecDeque::new());
        Ok(Self { engine, arrivals, waiting, running: Vec::new(), samplers, series })
    }

    /// After a failure the jobs are dropped unfinished, which their requests report as 503.
    pub fn run(mut self, name: &str, health: &Health) {
        match panic::catch_unwind(AssertUnwindSafe(|| self.serve())) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => health.fail(name, error.kind(), error.into()),
            Err(_) => health.fail(name, ErrorKind::Backend, "its thread met a fault".into()),
        }
        // Closing a lost device can take long, and the clients should not wait for that.
        drop((self.arrivals, self.waiting, self.running));
    }

    fn serve(&mut self) -> Result<()> {
        loop {
            if self.running.is_empty() && self.waiting.is_empty() {
                self.publish();
                let Ok(job) = self.arrivals.recv() else { return Ok(()) };
                self.waiting.push_back(job);
            }
            self.waiting.extend(self.arrivals.try_iter());
            self.drop_abandoned();
            self.admit()?;
            self.publish();
            if let Err(error) = self.step() {
                let reply = recoverable(error)?;
                for (session, job) in self.running.drain(..) {
                    self.engine.close(session);
                    let _ = job.updates.send(Err(reply.clone()));
                }
            }
        }
    }

    fn drop_abandoned(&mut self) {
        let before = self.waiting.len() + self.running.len();
        self.waiting.retain(|job| !job.updates.is_closed());
        for (session, _) in self.running.extract_if(.., |(_, job)| job.updates.is_closed()) {
            self.engine.close(session);
        }
        self.series.abandoned.inc_by((before - self.waiting.len() - self.running.len()) as u64);
    }

    fn admit(&mut self) -> Result<()> {
        while self.running.len() < self.engine.sessions()
            && let Some(mut job) = self.waiting.pop_front()
        {
            let session = self.engine.open()?;
            match self.engine.prompt(session, &job.prompt) {
                Ok(cached) => {
                    job.answer.usage.cached = cached;
                    self.series.prompt_tokens.inc_by(job.prompt.len() as u64);
                    self.series.cached_tokens.inc_by(cached as u64);
                    self.series.queue_seconds.observe(job.arrival.elapsed().as_secs_f64());
                    self.running.push((session, job));
                }
                Err(error) => {
                    self.engine.close(session);
                    let _ = job.updates.send(Err(recoverable(error)?));
                }
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        if self.running.is_empty() {
            return Ok(());
        }
        let outcomes: Vec<_> = {
            let step = self.engine.step()?;
            let row_of = |session| step.iter().find(|it| it.0 == session).map(|it| it.1);
            let running = self.running.iter_mut();
            let ready: Vec<_> = running
                .filter_map(|(session, job)| Some((*session, job, row_of(*session)?)))
                .collect();
            // The device is idle meanwhile, so each row gets a core.
            let advance = |(session, job, logits): (Session, &mut Job, _)| {
                let is_first = job.answer.usage.generated == 0;
                (session, is_first, job.answer.advance(logits))
            };
            match ready.len() {
                0 | 1 => ready.into_iter().map(advance).collect(),
                _ => self.samplers.install(|| ready.into_par_iter().map(advance).collect()),
            }
        };
        for (session, is_first, outcome) in outcomes {
            self.deliver(session, is_first, outcome)?;
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        session: Session,
        is_first: bool,
        outcome: ApiResult<(u32, Update)>,
    ) -> Result<()> {
        let Some(at) = self.running.iter().position(|it| it.0 == session) else { return Ok(()) };
        let job = &self.running[at].1;
        let seconds = job.arrival.elapsed().as_secs_f64();
        if is_first {
            self.series.first_token_seconds.observe(seconds);
        }
        if outcome.is_ok() && job.answer.usage.generated > 0 {
            self.series.generated_tokens.inc();
        }
        match outcome {
            Ok((token, update)) if update.end.is_none() => {
                // The first update starts the response, even if it has no text.
                if is_first || !update.is_empty() {
                    let _ = job.updates.send(Ok((job.index, update)));
                }
                self.engine.append(session, &[token])
            }
            last => {
                let Job { index, updates, _place: place, .. } = self.running.remove(at).1;
                self.engine.close(session);
                self.series.request_seconds.observe(seconds);
                // A client that asks again as soon as it hears of the end must find the place free.
                drop(place);
                self.publish();
                let _ = updates.send(last.map(|(_, update)| (index, update)));
                Ok(())
            }
        }
    }

    fn publish(&self) {
        let (used, size) = self.engine.cache_use();
        self.series.running.set(self.running.len() as i64);
        self.series.waiting.set(self.waiting.len() as i64);
        self.series.cache_used.set(used as i64);
        self.series.cache_size.set(size as i64);
    }
}

/// What the clients are told of an error after which the engine can go on.
fn recoverable(error: zelith_llm::Error) -> Result<ApiError> {
    if is_final(error.kind()) {
        return Err(error);
    }
    Ok(ApiError::internal(format!("the model failed: {error}")))
}
