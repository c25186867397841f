//! Calls that a test makes to Level Zero by itself.

use zelith_sys::{ZE_RESULT_SUCCESS, ze_result_t};

/// Panics unless the call has succeeded.
#[track_caller]
pub fn ok(result: ze_result_t) {
    assert_eq!(result, ZE_RESULT_SUCCESS);
}
