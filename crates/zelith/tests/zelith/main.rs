//! The library as its users meet it, on the CPU, on the bridge and on Intel's driver in simulation.

mod collectives;
mod devices;
mod errors;
mod examples;
mod executables;
mod faults;
mod gemm;
mod graphs;
mod minilm;
mod onnx;
mod split;
mod support;
mod tensors;
mod tuning;
mod verification;
