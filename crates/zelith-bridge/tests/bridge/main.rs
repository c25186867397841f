//! The bridge, as a client sees it through the loader.

mod kernels;
