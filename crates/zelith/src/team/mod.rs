//! Several tiles or cards that share work.

mod arithmetic;
mod balance;
mod call;
mod division;
mod in_flight;
mod replicas;
mod slab;
mod speed;
mod split;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use zelith_error::lock;
use zelith_ops::{Call, DType};

pub(crate) use arithmetic::arithmetic;
use balance::Balance;
pub(crate) use call::{Operand, SplitCall};
pub(crate) use division::Division;
use division::{in_proportion, in_turn};
pub(crate) use in_flight::side_by_side;
pub(crate) use replicas::Replicas;
pub use split::Split;

use crate::Result;
use crate::cache::Cache;
use crate::gpu::Gpu;

/// How many split calls a team keeps ready.
const REMEMBERED: usize = 1024;

/// Two or more GPUs that share work. Tensors live on the first.
pub(crate) struct Team {
    members: Vec<Arc<Gpu>>,
    pub split: Split,
    /// The least arithmetic of a call that is split.
    pub threshold: u64,
    speeds: Cache<DType, Arc<[f64]>>,
    balance: Mutex<Balance>,
    /// `None` for a call that the first member runs alone.
    calls: Cache<CallKey, Option<Arc<SplitCall>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    call: Call,
    generation: u64,
    counts: Vec<usize>,
    is_trial: bool,
}

impl Team {
    pub fn new(members: Vec<Arc<Gpu>>, split: Split, threshold: u64) -> Self {
        let (speeds, calls) = (Cache::new(REMEMBERED), Cache::new(REMEMBERED));
        let balance = Mutex::new(Balance::new(members.len()));
        Self { members, split, threshold, speeds, balance, calls }
    }

    pub fn gpu(&self, member: usize) -> &Gpu {
        &self.members[member]
    }

    /// Divides `rows` among the members. Speed is at first that of products of `dtype`.
    pub fn divide(&self, rows: usize, dtype: impl FnOnce() -> Result<DType>) -> Result<Division> {
        let members = self.members.len();
        Ok(match self.split {
            Split::Rows(each) => Division::fixed(in_turn(rows, each.get(), members)),
            Split::Speed => self.by_speed(rows, self.speeds(dtype()?)?),
            Split::Auto if !self.is_of_one_model() => self.by_speed(rows, self.speeds(dtype()?)?),
            Split::Auto | Split::Even => Division::fixed(in_proportion(rows, &vec![1.0; members])),
        })
    }

    fn by_speed(&self, rows: usize, speeds: Arc<[f64]>) -> Division {
        lock(&self.balance).divide(rows, speeds, Instant::now())
    }

    /// Whether the same rows would still be divided like this.
    pub fn is_current(&self, division: &Division) -> bool {
        let Some(speeds) = &division.speeds else { return true };
        self.by_speed(division.rows(), Arc::clone(speeds)) == *division
    }

    /// Lets later divisions follow how long each member that had rows took over them.
    pub fn observe(&self, division: &Division, times: &[(usize, Duration)]) {
        lock(&self.balance).observe(division, times);
    }

    fn is_of_one_model(&self) -> bool {
        let model = |member| {
            let info = self.gpu(member).info();
            (info.vendor_id, info.device_id, info.eu_count)
        };
        (1..self.members.len()).all(|member| model(member) == model(0))
    }
}
