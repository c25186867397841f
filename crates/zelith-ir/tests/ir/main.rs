//! The builder against the SPIR-V validator, Intel's compiler and Intel's driver.

mod groups;
mod mistakes;
mod random;
mod targets;
