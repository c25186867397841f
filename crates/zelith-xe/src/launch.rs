//! What a caller asks for: a launch, its arguments and memory, and how to run it.

/// Memory that a kernel may touch.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// Where the kernel sees it.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
    /// Where this process sees it.
    pub host: usize,
}

/// The value of one parameter.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// An address in global memory, or 0.
    Pointer(u64),
    /// That many bytes of local memory.
    Local(usize),
    /// A scalar, vector or structure.
    Value(&'a [u8]),
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Work-groups in each dimension; none is 0.
    pub group_count: [u32; 3],
    /// Work-items in each dimension of a work-group; none is 0.
    pub group_size: [u32; 3],
    /// One for each parameter.
    pub arguments: &'a [Argument<'a>],
    /// Any other address is an error.
    pub memory: &'a [Allocation],
}

/// How to run it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to count what it does.
    pub costs: bool,
    /// Runs only this many work-groups, or 3 if that is more, and scales their counts. The others'
    /// results are never written.
    pub sample: Option<usize>,
    /// The code is known to work on hardware, so a written rule that the hardware does not enforce
    /// is noted instead of refused.
    pub is_foreign: bool,
    /// A mistake to make on purpose.
    pub misreading: Option<Misreading>,
}

/// A plausible wrong model of the hardware, with which to show that a test would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misreading {
    /// `dpas` takes its right operand's lanes in the opposite order.
    DpasLaneOrder,
    /// `mach` leaves out what `mul` put in the accumulator.
    Mach,
}
