//! What a generator hands to whoever launches it.

use zelith_ir::Module;

/// Memory that a kernel takes as an argument.
///
/// Each starts on a 256-byte boundary, and must be a whole number of 4-byte words long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// The start of the buffer of this input of the call. The kernel applies the layout's offset.
    Input(usize),
    /// The start of the buffer of this output of the call.
    Output(usize),
    /// This entry of [`Program::scratch`].
    Scratch(usize),
    /// One `i32`, zero before the run. An index out of range leaves [`Argument::Step`] in it,
    /// unless an earlier one has left its own.
    Status,
}

/// One argument of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument {
    /// A pointer.
    Buffer(Buffer),
    /// A size, stride or offset.
    I32(i32),
    /// A factor.
    F32(f32),
    /// An `i32` other than zero, chosen by the launcher to tell this call from others.
    Step,
}

/// One kernel launch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel. Sizes are arguments, so calls that differ only in size mostly share it.
    pub module: Module,
    /// How many work-groups.
    pub groups: [u32; 3],
    /// Its arguments, in order.
    pub arguments: Vec<Argument>,
}

/// The launches that carry out one call, to be run in order.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Program {
    /// The launches: none for an empty output.
    pub launches: Vec<Launch>,
    /// The sizes in bytes of the temporary buffers, which need no initial contents.
    pub scratch: Vec<usize>,
}
