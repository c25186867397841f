//! The thread that makes every call into oneCCL, so that the caller can give up on one.
//!
//! oneCCL waits for ever for a rank that has died, and cannot be told to stop. A job owns all the
//! memory that it hands over, so one that never ends harms nothing of the caller's.

use std::{
    mem,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use crate::{
    Error, Result,
    abi::Ccl,
    error::require,
    launch::Place,
    session::Session,
    survival::{THREAD_NAME, skip_destructors_at_exit},
};

/// oneCCL's state is the process's, and does not take calls from two threads.
static IN_USE: AtomicBool = AtomicBool::new(false);

enum Message {
    Run(Box<dyn FnOnce(&mut Session) + Send>),
    /// Ends the session, and then drops the sender.
    Close(Sender<()>),
}

pub(crate) struct Worker {
    inbox: Sender<Message>,
    pub timeout: Duration,
    /// The error that left the ranks out of step.
    broken: Option<String>,
}

impl Worker {
    pub fn spawn(ccl: Ccl, place: Place, timeout: Duration) -> Result<Self> {
        require!(
            !IN_USE.swap(true, Ordering::AcqRel),
            "a process has one communicator at a time, and none after one has broken"
        );
        let (inbox, messages) = mpsc::channel();
        let serve = move || {
            let mut session = Session::new(ccl, place);
            for message in messages {
                match message {
                    Message::Run(job) => job(&mut session),
                    Message::Close(_done) => {
                        drop(session);
                        return IN_USE.store(false, Ordering::Release);
                    }
                }
            }
            // Closing needs the other ranks.
            mem::forget(session);
        };
        thread::Builder::new().name(THREAD_NAME.into()).spawn(serve).map_err(|error| {
            IN_USE.store(false, Ordering::Release);
            Error::Library { call: "starting a thread for oneCCL", reason: error.to_string() }
        })?;
        Ok(Self { inbox, timeout, broken: None })
    }

    /// Runs `job`, and waits no longer than the timeout. After an error the ranks count as out of
    /// step, so a job returns one that they all share inside its `T`.
    pub fn run<T: Send + 'static>(
        &mut self,
        during: &'static str,
        job: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(cause) = &self.broken {
            return Err(Error::Broken(cause.clone()));
        }
        let (reply, answer) = mpsc::channel();
        self.inbox.send(Message::Run(Box::new(move |session| drop(reply.send(job(session)))))).ok();
        let outcome = answer.recv_timeout(self.timeout).unwrap_or_else(|why| match why {
            RecvTimeoutError::Timeout => {
                skip_destructors_at_exit();
                Err(Error::Timeout { during, timeout: self.timeout })
            }
            RecvTimeoutError::Disconnected => Err(Error::Broken("oneCCL's thread ended".into())),
        });
        outcome.inspect_err(|error| self.broken = Some(error.to_string()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.broken.is_none() && !thread::panicking() {
            let (done, closed) = mpsc::channel();
            self.inbox.send(Message::Close(done)).ok();
            if closed.recv_timeout(self.timeout) == Err(RecvTimeoutError::Timeout) {
                skip_destructors_at_exit();
            }
        }
    }
}
