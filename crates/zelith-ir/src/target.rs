//! What each device can do.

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
    /// The operands of [`Kernel::multiply_accumulate`](crate::Kernel::multiply_accumulate).
    pub matrix_formats: &'static [MatrixFormat],
    /// The shape of its cooperative matrices, which take `f16`, `bf16` and 8-bit integers.
    pub cooperative_matrix: Option<MatrixShape>,
}

use MatrixFormat::{BF16, E4M3, E5M2, F16, I8, TF32, U8};

/// Name, first IP version (architecture, release), cores, and whether it is integrated.
const INTEL: [(&str, (u32, u32), usize, bool); 9] = [
    ("tgllp", (12, 0), 6, true),
    ("acm-g10", (12, 55), 32, false),
    ("pvc", (12, 60), 64, false),
    ("mtl", (12, 70), 8, true),
    ("arl-h", (12, 74), 8, true),
    ("bmg", (20, 0), 20, false),
    ("lnl-m", (20, 4), 8, true),
    ("ptl", (30, 0), 12, true),
    ("cri", (35, 11), 32, false),
];

impl Target {
    /// The names of the Intel targets.
    pub fn names() -> impl Iterator<Item = &'static str> {
        INTEL.iter().map(|row| row.0)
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
            _ => match INTEL.iter().find(|row| row.0 == name) {
                Some(&(name, _, cores, integrated)) => Ok(Self::intel(name, cores, integrated)),
                None => Err(Error::UnknownTarget { name: name.to_owned() }),
            },
        }
    }

    /// The Intel target for the value of `ze_device_ip_version_ext_t`.
    ///
    /// A version that is not known to have an extension is not given it, since Intel's driver
    /// ends the process on meeting one that it lacks.
    pub fn for_ip_version(ip_version: u32) -> Self {
        let version = (ip_version >> 22, (ip_version >> 14) & 0xff);
        let &(name, _, cores, integrated) =
            INTEL.iter().rfind(|row| row.1 <= version).unwrap_or(&INTEL[0]);
        let mut target = Self::intel(name, cores, integrated);
        let max_without_matrix_engines = version == (12, 61);
        if max_without_matrix_engines || version.0 > 35 {
            target.matrix_formats = &[];
            target.cooperative_matrix = None;
            target.block_2d = false;
        }
        target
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
            integrated,
            fp64: false,
            large_registers: false,
            block_2d: false,
            message_offsets: false,
            matrix_formats: &[],
            cooperative_matrix: None,
        }
    }

    fn intel(name: &'static str, cores: usize, integrated: bool) -> Self {
        let xe_lp = Self::plain(name, cores, integrated);
        let xe_lpg =
            Self { max_work_group: 1024, fp64: true, large_registers: true, ..xe_lp.clone() };
        let xe_hpg = Self {
            family: Family::XeHpg,
            cooperative_matrix: Some(MatrixShape { m: 8, n: 8 }),
            ..xe_lpg.clone()
        };
        let xe2 = Self {
            family: Family::Xe2,
            subgroup_sizes: vec![16, 32],
            local_memory: 128 << 10,
            block_2d: true,
            message_offsets: name != "pvc",
            matrix_formats: &[F16, BF16, I8, U8, TF32],
            cooperative_matrix: Some(MatrixShape { m: 8, n: 16 }),
            ..xe_lpg.clone()
        };
        match name {
            "tgllp" => xe_lp,
            "mtl" => xe_lpg,
            "arl-h" => xe_hpg,
            "acm-g10" => Self { fp64: false, matrix_formats: &[F16, BF16, I8, U8], ..xe_hpg },
            "cri" => Self { matrix_formats: &[F16, BF16, I8, U8, TF32, E4M3, E5M2], ..xe2 },
            _ => xe2,
        }
    }
}
