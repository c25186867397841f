//! Real oneCCL ranks on loopback, each a process with a bridge GPU of its own.

mod abi;
mod collectives;
mod failures;
mod ranks;
mod starting;
