//! The library as its users meet it, on the CPU, on the bridge and on Intel's driver in simulation.

mod collectives;
mod decoders;
mod devices;
mod errors;
mod examples;
mod executables;
mod faults;
mod gemm;
mod gguf_types;
mod graphs;
mod layers;
#[cfg(target_os = "linux")]
mod lending;
mod libraries;
mod minilm;
mod numbers;
mod old_drivers;
mod onnx;
mod operands;
mod profiles;
mod safety;
mod sizes;
mod sources;
mod split;
mod support;
mod tensors;
mod trace;
mod tuning;
mod verification;
