//! Calling the driver: results and enumerations.

use zelith_sys::*;

use crate::{Error, Result};

/// The most drivers, devices, extensions or queue groups that one enumeration may hold.
const MAX_ITEMS: u32 = 256;

/// Makes a call through a [`Caller`], and turns its result into an error that names it.
macro_rules! call {
    ($caller:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $caller.check(stringify!($function), $caller.api().$function($($argument),*))
    };
}
pub(crate) use call;

/// Makes a call whose last parameter receives a value, and returns the value.
macro_rules! fetch {
    ($caller:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut output = Default::default();
        $crate::ffi::call!($caller, $function($($argument,)* &mut output)).map(|()| output)
    }};
}
pub(crate) use fetch;

/// Something through which driver calls are made.
pub(crate) trait Caller {
    fn api(&self) -> &Api;

    #[inline]
    fn check(&self, call: &'static str, code: ze_result_t) -> Result<()> {
        match code {
            ZE_RESULT_SUCCESS => Ok(()),
            _ => Err(self.fail(Error::from_code(call, code))),
        }
    }

    /// Sees each error on its way to the caller.
    fn fail(&self, error: Error) -> Error {
        error
    }
}

impl Caller for Api {
    fn api(&self) -> &Api {
        self
    }
}

/// Runs a two-step enumeration: first the count, then the items.
pub(crate) fn enumerate<T: Clone + Default>(
    call: &'static str,
    query: impl Fn(&mut u32, *mut T) -> ze_result_t,
) -> Result<Vec<T>> {
    count_then_fill(|count, items| match query(count, items) {
        ZE_RESULT_SUCCESS => plausible(call, u64::from(*count), MAX_ITEMS.into()).map(drop),
        code => Err(Error::from_code(call, code)),
    })
}

/// Refuses a count from the driver before anything is allocated for it.
pub(crate) fn plausible(call: &'static str, count: u64, limit: u64) -> Result<usize> {
    if count > limit {
        return Err(Error::AbsurdCount { call, count, limit });
    }
    Ok(count as usize)
}
