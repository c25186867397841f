//! The entry points. A call is written as a plain Rust function of checked arguments; [`table!`]
//! exports it with counting, fault injection and a guard against panics.

use std::cell::RefCell;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use zelith_sys::*;

use crate::abi::{FromRaw, Refusal, Status};
use crate::counters;
use crate::device::cards;
use crate::faults::{self, Action};
use crate::sync::block_for_ever;

thread_local! {
    pub static LAST_EXPLANATION: RefCell<CString> = RefCell::default();
}

/// Counts a call, and applies the fault that is due. An error is the call's result.
fn before_call(name: &'static str) -> Status {
    match faults::begin_call(name) {
        None | Some(Action::Count) => {}
        Some(Action::Fail(code)) => return Err(code.into()),
        Some(Action::Lose(None)) => {
            cards().iter().for_each(|card| card.reset());
            return Err(ZE_RESULT_ERROR_DEVICE_LOST.into());
        }
        Some(Action::Lose(Some(index))) => {
            cards().iter().filter(|card| card.index == index).for_each(|card| card.reset())
        }
        Some(Action::Hang) => cards().iter().for_each(|card| card.hang()),
        Some(Action::Block) => block_for_ever(),
        Some(Action::Abort) => std::process::abort(),
    }
    Ok(())
}

fn dispatch(name: &'static str, body: &mut dyn FnMut() -> Status) -> ze_result_t {
    let outcome = catch_unwind(AssertUnwindSafe(|| before_call(name).and_then(|()| body())));
    let code = match outcome.unwrap_or_else(|_| Err(ZE_RESULT_ERROR_UNKNOWN.into())) {
        Ok(()) => ZE_RESULT_SUCCESS,
        Err(Refusal { code, explanation: None }) => code,
        Err(Refusal { code, explanation: Some(text) }) => {
            eprintln!("zelith-bridge: {name}: {text}");
            // A call from an exit handler may come after the thread's storage is gone.
            let _ = LAST_EXPLANATION
                .try_with(|last| last.replace(CString::new(text).unwrap_or_default()));
            code
        }
    };
    counters::log(format_args!("{name} {code:?}"));
    code
}

/// Carries a call's name into its entry point.
pub trait Named {
    const NAME: &'static str;
}

/// A function of `Checked` arguments that can serve as the C function `Pointer`.
pub trait Handler<Checked, Pointer> {
    fn entry_point<N: Named>(self) -> Pointer;
}

macro_rules! handler {
    () => {};
    ($first:tt $($rest:tt)*) => {
        handler_of!($first $($rest)*);
        handler!($($rest)*);
    };
}

macro_rules! handler_of {
    ($(($argument:ident $Checked:ident $Raw:ident))*) => {
        impl<F, $($Checked, $Raw),*> Handler<($($Checked,)*), unsafe extern "C" fn($($Raw),*) -> ze_result_t> for F
        where
            F: Fn($($Checked),*) -> Status + Copy,
            $($Checked: FromRaw<$Raw>, $Raw: Copy,)*
        {
            fn entry_point<N: Named>(self) -> unsafe extern "C" fn($($Raw),*) -> ze_result_t {
                unsafe extern "C" fn entry<N: Named, F, $($Checked, $Raw),*>($($argument: $Raw),*) -> ze_result_t
                where
                    F: Fn($($Checked),*) -> Status,
                    $($Checked: FromRaw<$Raw>, $Raw: Copy,)*
                {
                    // SAFETY: `F` is `Copy` and has no bytes, and `entry_point` was given one. The
                    // client keeps the specification's rules for the pointers that it passes.
                    dispatch(N::NAME, &mut || unsafe { std::mem::zeroed::<F>()($($Checked::from_raw($argument)?),*) })
                }
                const { assert!(size_of::<F>() == 0) };
                entry::<N, F, $($Checked, $Raw),*>
            }
        }
    };
}

handler!((a A RA) (b B RB) (c C RC) (d D RD) (e E RE) (g G RG) (h H RH) (i I RI) (j J RJ) (k K RK) (l L RL) (m M RM));

/// Exports the function through which the loader fetches one dispatch table.
///
/// `since N` marks an entry that API 1.N added. An older loader's table has no room for it, and a
/// driver that poses as older leaves it out.
macro_rules! table {
    ($export:ident: $table:ty { $($field:ident: $name:ident $(since $minor:literal)? = $handler:expr,)* }) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $export(version: zelith_sys::ze_api_version_t, table: *mut $table) -> zelith_sys::ze_result_t {
            if table.is_null() {
                return zelith_sys::ZE_RESULT_ERROR_INVALID_NULL_POINTER;
            }
            $(if version.min($crate::settings::SETTINGS.api) >= zelith_sys::ze_api_version_t::new(1, 0 $(+ $minor)?) {
                struct Name;
                impl $crate::entry::Named for Name {
                    const NAME: &'static str = stringify!($name);
                }
                let entry = Some($crate::entry::Handler::entry_point::<Name>($handler));
                // SAFETY: a table of this version has the field.
                unsafe { (*table).$field = entry };
            })*
            zelith_sys::ZE_RESULT_SUCCESS
        }
    };
}

/// Exports tables without entries. Older loaders refuse a driver that lacks any export.
macro_rules! empty_tables {
    ($($export:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $export(_: zelith_sys::ze_api_version_t, _: *mut std::ffi::c_void) -> zelith_sys::ze_result_t {
            zelith_sys::ZE_RESULT_SUCCESS
        }
    )*};
}

mod unused_tables;
