//! What each device can do.

use zelith_hardware::{Architecture, Design, Xmx};

use crate::{Error, MatrixFormat};

/// A generation of hardware that wants the same kinds of kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// Iris Xe and Meteor Lake, and anything else with no matrix engines.
    XeLp,
    /// Arc A and Arrow Lake H: matrix engines eight lanes wide.
    XeHpg,
    /// Max, Arc B, Lunar Lake and later: matrix engines sixteen lanes wide, and 2D block I/O.
    Xe2,
    /// A processor behind the bridge.
    Cpu,
    /// An NVIDIA card behind the bridge.
    Nvidia,
}

/// The rows and columns of one matrix instruction's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    /// Rows.
    pub m: usize,
    /// Columns.
    pub n: usize,
}

/// The capabilities and limits that a kernel is generated for.
///
/// Start from [`Target::named`] or [`Target::for_ip_version`], then set the limits that the
/// device itself reports.
///
/// ```
/// use zelith_ir::{MatrixFormat, Target};
///
/// assert!(Target::named("bmg")?.matrix_formats.contains(&MatrixFormat::BF16));
/// assert!(Target::named("tgllp")?.matrix_formats.is_empty());
/// # Ok::<(), zelith_ir::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The name that Intel's compiler gives it.
    pub name: &'static str,
    /// Its generation.
    pub family: Family,
    /// The sub-group sizes, smallest first.
    pub subgroup_sizes: Vec<usize>,
    /// The most work-items in a work-group.
    pub max_work_group: usize,
    /// Bytes of local memory for a work-group.
    pub local_memory: usize,
    /// Xe-cores, or their like: what one work-group occupies.
    pub cores: usize,
    /// The size of its last-level cache, or 0 if that is unknown.
    pub cache_bytes: usize,
    /// What its memory moves in one clock of its cores, or 0 if that is unknown.
    pub memory_bytes_per_clock: usize,
    /// Whether it shares the host's memory and last-level cache.
    pub integrated: bool,
    /// Whether it has `f64`.
    pub fp64: bool,
    /// Whether a kernel can ask for twice the registers.
    pub large_registers: bool,
    /// Whether it has 2D block loads and stores.
    pub block_2d: bool,
    /// Whether a memory message carries an offset, so that nearby addresses share a register.
    pub message_offsets: bool,
    /// Whether one instruction rounds an `f32` to bfloat16.
    #[doc(hidden)]
    pub bf16_rounding: bool,
    /// The operands of [`Kernel::multiply_accumulate`](crate::Kernel::multiply_accumulate).
    pub matrix_formats: &'static [MatrixFormat],
    /// The shape of its cooperative matrices, which take `f16`, `bf16` and 8-bit integers.
    pub cooperative_matrix: Option<MatrixShape>,
}

use MatrixFormat::{BF16, E4M3, E5M2, F16, I8, TF32, U8};

impl Target {
    /// The names of the Intel targets.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Design::named().map(|design| design.name)
    }

    /// One of [`Target::names`], or the bridge's own `native-cpu` or `native-cuda`.
    pub fn named(name: &str) -> Result<Self, Error> {
        match name {
            "native-cpu" => Ok(Self {
                family: Family::Cpu,
                max_work_group: 1024,
                local_memory: 32 << 10,
                fp64: true,
                ..Self::plain("native-cpu", 4, true)
            }),
            "native-cuda" => Ok(Self {
                family: Family::Nvidia,
                subgroup_sizes: vec![32],
                max_work_group: 1024,
                local_memory: 227 << 10,
                fp64: true,
                cooperative_matrix: Some(MatrixShape { m: 16, n: 16 }),
                ..Self::plain("native-cuda", 132, false)
            }),
            _ => match Design::named().find(|design| design.name == name) {
                Some(design) => Ok(Self::intel(design)),
                None => Err(Error::UnknownTarget { name: name.to_owned() }),
            },
        }
    }

    /// The Intel target for the value of `ze_device_ip_version_ext_t`.
    ///
    /// A version that is not known to have an extension is not given it, since Intel's driver
    /// ends the process on meeting one that it lacks.
    pub fn for_ip_version(ip_version: u32) -> Self {
        match Design::of(ip_version) {
            Some(design) => Self::intel(design),
            None => {
                Self::intel(&Design { xmx: Xmx::Absent, ..Design::nearest(ip_version).clone() })
            }
        }
    }

    /// The sub-group size that matrix instructions need.
    pub fn matrix_subgroup_size(&self) -> usize {
        match self.family {
            Family::Nvidia => 32,
            Family::Xe2 => 16,
            _ => 8,
        }
    }

    fn plain(name: &'static str, cores: usize, integrated: bool) -> Self {
        Self {
            name,
            family: Family::XeLp,
            subgroup_sizes: vec![8, 16, 32],
            max_work_group: 512,
            local_memory: 64 << 10,
            cores,
            cache_bytes: 0,
            memory_bytes_per_clock: 0,
            integrated,
            fp64: false,
            large_registers: false,
            block_2d: false,
            message_offsets: false,
            bf16_rounding: false,
            matrix_formats: &[],
            cooperative_matrix: None,
        }
    }

    fn intel(design: &Design) -> Self {
        let xe_lp = Self {
            cache_bytes: design.cache_kib << 10,
            memory_bytes_per_clock: design.memory_bytes_per_clock,
            ..Self::plain(design.name, design.cores, design.integrated)
        };
        let xe_lpg =
            Self { max_work_group: 1024, fp64: true, large_registers: true, ..xe_lp.clone() };
        let mut target = match design.architecture {
            Architecture::XeLp => xe_lp,
            Architecture::XeLpg => xe_lpg,
            Architecture::XeLpgPlus => Self { family: Family::XeHpg, ..xe_lpg },
            Architecture::XeHpg => Self { family: Family::XeHpg, fp64: false, ..xe_lpg },
            Architecture::XeHpc | Architecture::Xe2 | Architecture::Xe3p => Self {
                family: Family::Xe2,
                subgroup_sizes: vec![16, 32],
                local_memory: 128 << 10,
                block_2d: design.xmx != Xmx::Absent,
                message_offsets: design.architecture != Architecture::XeHpc,
                ..xe_lpg
            },
        };
        if design.xmx != Xmx::Absent {
            target.cooperative_matrix =
                Some(MatrixShape { m: 8, n: target.matrix_subgroup_size() });
        }
        target.bf16_rounding = design.xmx >= Xmx::Dpas;
        target.matrix_formats = match design.xmx {
            Xmx::Absent | Xmx::Cooperative => &[],
            Xmx::Dpas if target.family == Family::XeHpg => &[F16, BF16, I8, U8],
            Xmx::Dpas => &[F16, BF16, I8, U8, TF32],
            Xmx::DpasFp8 => &[F16, BF16, I8, U8, TF32, E4M3, E5M2],
        };
        target
    }
}
