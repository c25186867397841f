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

/// What one run of a [`Program`] works on, in the launcher's own type of `Memory`.
#[derive(Debug)]
pub struct Bindings<'a, Memory> {
    /// The call's inputs.
    pub inputs: &'a [Memory],
    /// Its outputs.
    pub outputs: &'a [Memory],
    /// At least as many, and as large, as [`Program::scratch`] asks for.
    pub scratch: &'a [Memory],
    /// Where a bad index is reported, and the number that it leaves there.
    pub status: Option<(&'a Memory, i32)>,
}

// Deriving these would ask the same of `Memory`.
impl<Memory> Copy for Bindings<'_, Memory> {}

impl<Memory> Clone for Bindings<'_, Memory> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, Memory> Bindings<'a, Memory> {
    /// A launch's `arguments` as the launcher passes them. `read` and `write` give a pointer.
    ///
    /// # Panics
    /// If one of them names memory that is not here.
    pub fn bind<Arg: From<i32> + From<f32>>(
        &self,
        arguments: &[Argument],
        read: impl Fn(&'a Memory) -> Arg,
        write: impl Fn(&'a Memory) -> Arg,
    ) -> Vec<Arg> {
        let status = || self.status.expect("a status word");
        let bound = |argument: &Argument| match *argument {
            Argument::Buffer(Buffer::Input(index)) => read(&self.inputs[index]),
            Argument::Buffer(Buffer::Output(index)) => write(&self.outputs[index]),
            Argument::Buffer(Buffer::Scratch(index)) => write(&self.scratch[index]),
            Argument::Buffer(Buffer::Status) => write(status().0),
            Argument::Step => status().1.into(),
            Argument::I32(value) => value.into(),
            Argument::F32(value) => value.into(),
        };
        arguments.iter().map(bound).collect()
    }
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
