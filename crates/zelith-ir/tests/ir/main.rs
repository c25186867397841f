//! The builder against the SPIR-V validator, Intel's compiler and Intel's driver.

mod mistakes;
mod random;
mod targets;
