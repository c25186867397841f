//! Write GPU kernels in Rust, and get SPIR-V that Level Zero takes.
//!
//! Running the Rust code records the kernel: arithmetic on a [`Value`] becomes an instruction,
//! [`Kernel::when`] and [`Kernel::for_range`] become control flow, and an ordinary Rust loop
//! unrolls. The first mistake, or anything that the [`Target`] cannot do, comes back from
//! [`Kernel::finish`].
//!
//! ```
//! use zelith_ir::{Kernel, Target};
//!
//! let target = Target::named("bmg")?;
//! let k = Kernel::new("scale", &target, [256, 1, 1], 16);
//! let (x, y) = (k.input::<f32>(), k.output::<f32>());
//! let (factor, len) = (k.argument::<f32>(), k.argument::<i32>());
//! let i = k.global_id(0);
//! k.when(i.less(len), || y.at(i).store(x.at(i).load() * factor));
//! assert_eq!(k.finish()?.spirv()[..4], 0x0723_0203u32.to_le_bytes());
//! # Ok::<(), zelith_ir::Error>(())
//! ```
//!
//! Element types are checked by Rust. A generator that learns its types at run time uses
//! [`Dynamic`], which is checked as the kernel is recorded.
//!
//! ```compile_fail
//! # use zelith_ir::{Kernel, Target};
//! # let k = Kernel::new("mixed", &Target::named("bmg").unwrap(), [16, 1, 1], 16);
//! let _ = k.argument::<f32>() + k.argument::<i32>();
//! ```

#![forbid(unsafe_code)]

mod barrier;
mod block;
mod control;
mod cooperative;
mod emit;
mod error;
mod format;
mod kernel;
mod math;
mod matrix;
mod memory;
mod operators;
mod position;
mod split_matrix;
mod subgroup;
mod target;
mod types;
mod value;

pub use block::{Block, Surface};
pub use control::Variable;
pub use cooperative::{Accumulator, Fragment, Order};
pub use error::Error;
pub use format::MatrixFormat;
pub use half::f16;
pub use kernel::{Kernel, Module};
pub use memory::{Access, Pointer};
pub use target::{Family, MatrixShape, Target};
pub use types::{Bits, Dynamic, Element, Float, Integer, Kind, Number, Static};
pub use value::{Operand, Value};
pub use zelith_error::ErrorKind;
