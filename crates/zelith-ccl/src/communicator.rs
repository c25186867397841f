//! Meeting the other ranks.

use std::{fmt, path::Path, time::Duration};

use crate::{
    Result,
    agreement::{Intent, agree},
    launch::{self, Meeting, Place},
    library::load_ccl,
    rendezvous,
    session::Session,
    worker::Worker,
};

const MEETING: &str = "meeting the other ranks";

/// This process's link to the other ranks. A process has one at a time.
///
/// There may be up to 65,536 ranks.
///
/// Every rank must make the same calls in the same order. A call blocks until its result is on the
/// host and queued for the device, and for no longer than the timeout. Data passes through host
/// memory, so the ranks may be on any kinds of device.
///
/// | When | Every rank gets | Afterwards |
/// |---|---|---|
/// | the ranks make different calls | [`Mismatch`](crate::Error::Mismatch) | they may go on |
/// | one has a wrong argument, or has lost its GPU | [`RankFailed`](crate::Error::RankFailed), and that one its own error | they may go on |
/// | one dies or is stuck | [`Timeout`](crate::Error::Timeout) | end the process: a thread is still inside oneCCL |
///
/// After a timeout the process exits without the exit handlers of its C libraries, because oneCCL's
/// would crash it.
///
/// Dropping it waits for the other ranks, for no longer than the timeout.
pub struct Communicator {
    place: Place,
    worker: Worker,
}

impl Communicator {
    /// Meets the ranks that a launcher has started. `timeout` bounds each step of this, and each
    /// later call.
    ///
    /// Under the `mpirun` of Intel MPI they meet through MPI, which ends with the communicator
    /// unless the program had started it. Otherwise they are numbered by `RANK` and `WORLD_SIZE`,
    /// or by the variables of Open MPI or Slurm, and meet through the file that
    /// `ZELITH_RENDEZVOUS` names, as in [`new`](Self::new).
    ///
    /// MPI can be started only once in a process. A program that starts it itself must ask for
    /// `MPI_THREAD_MULTIPLE`. If `ZELITH_RENDEZVOUS` is set, the ranks meet through that file even
    /// under `mpirun`.
    ///
    /// oneCCL needs `CCL_PLUGIN=ONECCL_LEGACY_CPU` in the environment.
    pub fn from_env(timeout: Duration) -> Result<Self> {
        let (place, meeting) = launch::from_env()?;
        Self::meet(place, meeting, timeout)
    }

    /// Meets the others as `rank` of `ranks`, through a file that all of them can reach. Rank 0
    /// writes oneCCL's address there, and removes the file when all have come. Give each run a path
    /// of its own.
    pub fn new(
        rank: usize,
        ranks: usize,
        rendezvous: impl AsRef<Path>,
        timeout: Duration,
    ) -> Result<Self> {
        let meeting = Meeting::File(rendezvous.as_ref().to_owned());
        Self::meet(Place::new(rank, ranks, None)?, meeting, timeout)
    }

    fn meet(place: Place, meeting: Meeting, timeout: Duration) -> Result<Self> {
        let mut worker = Worker::spawn(load_ccl()?, place, timeout)?;
        let (id, notice) = match meeting {
            Meeting::Mpi => (worker.run(MEETING, Session::meet_through_mpi)?, None),
            Meeting::File(path) if place.rank == 0 => {
                let id = worker.run(MEETING, |session| session.listen())?;
                (id, Some(rendezvous::publish(&path, place.ranks, &id)?))
            }
            Meeting::File(path) => (rendezvous::wait_for(&path, place.ranks, timeout)?, None),
        };
        worker.run(MEETING, move |session| session.join(id))?;
        drop(notice);
        // No rank goes on until the file is gone, or it could read it again for a later meeting.
        let mut communicator = Self { place, worker };
        communicator.barrier().map(|()| communicator)
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.place.ranks
    }

    /// This process's rank among those of its machine, if the launcher has said. Use it to choose
    /// a GPU.
    pub fn local_rank(&self) -> Option<usize> {
        self.place.local_rank
    }

    /// Changes how long a call may take, which includes waiting for the slowest rank to make it.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.worker.timeout = timeout;
    }

    /// Waits until every rank has called it. Work that is queued on devices is not waited for.
    pub fn barrier(&mut self) -> Result<()> {
        let intent = Intent { call: "barrier".to_owned(), number: 0 };
        self.collective("barrier", Ok((intent, ())), |_, (), _| Ok(()))
    }

    /// Runs `exchange` on this rank's input and every rank's number, if all are `prepared` for the
    /// same call.
    pub(crate) fn collective<I: Send + 'static, T: Send + 'static>(
        &mut self,
        name: &'static str,
        prepared: Result<(Intent, I)>,
        exchange: impl FnOnce(&Session, I, Vec<usize>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ranks = self.ranks();
        self.worker.run(name, move |session| match prepared {
            Ok((intent, input)) => match agree(session, ranks, Ok(intent))? {
                Ok(numbers) => exchange(session, input, numbers).map(Ok),
                Err(refusal) => Ok(Err(refusal)),
            },
            Err(error) => agree(session, ranks, Err(&error)).map(|_| Err(error)),
        })?
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank(), self.ranks())
    }
}
