//! Loading and specialising models. ONNX's node tests check the operators, in the crate `zelith`.

#[cfg(unix)]
mod external;
mod loading;
#[cfg(target_os = "linux")]
mod memory;
mod specializing;
mod write;
