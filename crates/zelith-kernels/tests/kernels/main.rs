//! The generated kernels, executed through Level Zero and compiled by Intel's compiler.

mod append;
mod attention;
mod block2d;
mod choice;
mod compiled;
mod conv;
mod data;
mod formats;
mod fused;
mod gemm;
mod gpu;
mod launch;
mod maps;
mod operands;
mod pages;
mod paired;
mod rows;
mod tuning_keys;
