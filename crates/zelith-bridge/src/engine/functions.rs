//! Tables of a C library's functions, loaded at run time.

pub(super) use zelith_sys::foreign_functions as functions;
