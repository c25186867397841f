//! Tensor programs and ONNX models on Intel GPUs, with nothing installed but the driver.
//!
//! ```no_run
//! use zelith::{Array, Device, Model, Options};
//!
//! let model = Device::auto().compile(Model::load("model.onnx")?, &Options::default())?;
//! let pixels = Array::from_vec(&[1, 3, 224, 224], vec![0.5f32; 3 * 224 * 224])?;
//! let scores = model.run(&[("pixel_values", pixels)])?[0].to_vec::<f32>()?;
//! # Ok::<(), zelith::Error>(())
//! ```
//!
//! | To | Use | Like |
//! |---|---|---|
//! | choose where work runs | [`Device`] | `torch.device` |
//! | hold data on the host | [`Array`] | `numpy.ndarray` |
//! | compute on the device, step by step | [`Tensor`] | `torch.Tensor` |
//! | multiply matrices in the manner of BLAS | [`Gemm`] | `cublasLtMatmul` |
//! | run an ONNX model | [`Model`], [`Executable`] | `onnxruntime.InferenceSession` |
//! | generate tokens from an ONNX decoder | [`Decoder`] | onnxruntime's I/O binding |
//! | build a model in Rust, and have it fused | [`Graph`], [`Executable`] | `torch.compile` |
//! | use every tile and card | [`Device::all_gpus`], [`Split`] | `torch.nn.DataParallel` |
//! | combine tensors of several devices | [`collectives`] | `torch.cuda.comm` |
//! | check and tune the kernels on your GPU | [`Device::self_test`], [`Executable::tune`] | |
//! | write and launch a kernel of your own | [`ir`], [`Device::build`] | Triton |
//! | manage memory, queues and modules yourself | [`runtime`] | the CUDA driver |
//!
//! Without a GPU, [`Device::auto`] takes the CPU, on which all of this but your own kernels works
//! too. Warnings, such as a kernel that was dropped for a wrong answer, are [`tracing`] events.
//! Each run of an [`Executable`] or a [`Gemm`], and each operation on tensors, has a span.
//!
//! Those spans have the level `DEBUG`, and one that only queues work ends before the work does.
//! `Executable::run` (also for `run_with_state`) and `Executable::run_on_device` have the field
//! `device`. `Gemm::run` has `m`, `n`, `k`, `batch`, `dtype`, `device` and any `library`. `Tensor`
//! has `operation` and `operands`.
//!
//! The Cargo feature `serde` makes reports, profiles, checks and tuning results serializable.

mod cache;
pub mod collectives;
mod custom_kernel;
mod device;
mod error;
mod executable;
mod execution;
mod gemm;
mod gpu;
mod sample;
mod schedule;
mod self_test;
mod stopwatch;
mod team;
mod tensor;
mod tensor_ops;
mod verdict;

pub use custom_kernel::CustomKernel;
pub use device::{Device, DeviceChoice, Tile, tiles};
pub use error::{Error, Result};
pub use executable::{
    Computation, Decoder, Executable, NodeTime, Options, Outputs, Report, Share, Sharing,
    kernels_for, kernels_for_inputs,
};
pub use gemm::{Activation, Gemm, RightOperand, SparseWeights};
#[doc(hidden)]
pub use gpu::design_target;
#[doc(hidden)]
pub use gpu::library;
pub use gpu::{KernelTiming, Tuning};
pub use self_test::Check;
#[doc(hidden)]
pub use stopwatch::repeats_per_sample;
pub use team::Split;
pub use tensor::Tensor;
pub use zelith_cpu::{Array, Bytes, Element, bf16, f16};
pub use zelith_error::ErrorKind;
pub use zelith_graph::{self as graph, Graph, Precision, Value};
pub use zelith_ir::{self as ir, Target};
#[doc(hidden)]
pub use zelith_kernels::MAX_HEAD_SIZE;
pub use zelith_onnx::{self as onnx, Model};
pub use zelith_ops::DType;
#[doc(hidden)]
pub use zelith_ops::element_count;
pub use zelith_runtime as runtime;
