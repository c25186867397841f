//! The kernel under construction, and the module that it becomes.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::fmt::Display;

use spirv::Op;

use crate::emit::{Emitter, Id};
use crate::types::Type;
use crate::{Element, Error, Target};

/// The most bytes of arguments that Intel's driver takes.
const MAX_ARGUMENT_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 255;

/// A finished kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    name: String,
    spirv: Vec<u8>,
    large_registers: bool,
    work_group: [usize; 3],
}

impl Module {
    /// The name of its one entry point.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The SPIR-V binary.
    pub fn spirv(&self) -> &[u8] {
        &self.spirv
    }

    /// The flags to build it with.
    pub fn build_flags(&self) -> &str {
        if self.large_registers { "-ze-opt-large-register-file" } else { "" }
    }

    /// The work-group size that it must be launched with.
    pub fn work_group(&self) -> [usize; 3] {
        self.work_group
    }
}

/// An id, and the branch or loop body outside which it does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    pub id: Id,
    pub region: Id,
}

impl Handle {
    pub fn everywhere(id: Id) -> Self {
        Self { id, region: 0 }
    }
}

/// Records one kernel. Parameters are passed in the order in which they are declared.
///
/// ```
/// use zelith_ir::{Kernel, Target};
///
/// // Each work-group reverses its 64 values, through local memory.
/// let k = Kernel::new("reverse", &Target::named("bmg")?, [64, 1, 1], 16);
/// let (mine, shared) = (k.output::<f32>().at(k.global_id(0)), k.local::<f32>(64));
/// shared.at(k.local_id(0)).store(mine.load());
/// k.barrier();
/// mine.store(shared.at(k.constant(63) - k.local_id(0)).load());
///
/// let module = k.finish()?;
/// assert_eq!((module.name(), module.work_group()), ("reverse", [64, 1, 1]));
/// # Ok::<(), zelith_ir::Error>(())
/// ```
pub struct Kernel {
    name: String,
    target: Target,
    work_group: [usize; 3],
    subgroup_size: usize,
    large_registers: Cell<bool>,
    argument_bytes: Cell<usize>,
    pub(crate) local_bytes: Cell<usize>,
    emitter: RefCell<Emitter>,
    /// The enclosing branches and loop bodies, outermost first.
    pub(crate) regions: RefCell<Vec<Id>>,
    /// For each component taken from a vector: that vector, and the place in it.
    pub(crate) origins: RefCell<HashMap<Id, (Handle, Type, usize)>>,
    /// For each reinterpreted value, the one that it came from.
    pub(crate) reinterpreted: RefCell<HashMap<Id, (Handle, Type)>>,
    error: RefCell<Option<Error>>,
}

impl Kernel {
    /// Starts a kernel whose work-groups have this size, in sub-groups of `subgroup_size`.
    ///
    /// The name is a C identifier of at most 255 bytes, and `work_group[0]` a whole number of
    /// sub-groups.
    pub fn new(name: &str, target: &Target, work_group: [usize; 3], subgroup_size: usize) -> Self {
        let k = Self {
            name: name.to_owned(),
            target: target.clone(),
            work_group,
            subgroup_size,
            large_registers: Cell::new(false),
            argument_bytes: Cell::new(0),
            local_bytes: Cell::new(0),
            emitter: RefCell::default(),
            regions: RefCell::new(vec![0]),
            origins: RefCell::default(),
            reinterpreted: RefCell::default(),
            error: RefCell::default(),
        };
        let identifier = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        k.check(identifier && name.len() <= MAX_NAME_BYTES, "its name is not a short C identifier");
        let items = work_group.iter().fold(1usize, |items, &len| items.saturating_mul(len));
        k.require(
            target.subgroup_sizes.contains(&subgroup_size),
            format_args!("sub-groups of {subgroup_size}"),
        );
        k.require(
            items <= target.max_work_group,
            format_args!("work-groups of {items} (the limit is {})", target.max_work_group),
        );
        k.check(
            items > 0 && work_group[0].is_multiple_of(subgroup_size),
            "its work-group's first axis is not a whole number of sub-groups",
        );
        k
    }

    /// The target that it is recorded for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The size of its work-groups.
    pub fn work_group(&self) -> [usize; 3] {
        self.work_group
    }

    /// The size of its sub-groups.
    pub fn subgroup_size(&self) -> usize {
        self.subgroup_size
    }

    /// Asks for twice the registers, at half the occupancy, where the target has that choice.
    pub fn prefer_large_registers(&self) {
        self.large_registers.set(self.target.large_registers);
    }

    /// The module, or the first thing that went wrong.
    pub fn finish(&self) -> Result<Module, Error> {
        self.check(self.regions.borrow().len() == 1, "it is finished inside a branch or loop");
        if let Some(error) = self.error.borrow().clone() {
            return Err(error);
        }
        Ok(Module {
            name: self.name.clone(),
            spirv: self.emitter().assemble(&self.name, self.work_group, self.subgroup_size),
            large_registers: self.large_registers.get(),
            work_group: self.work_group,
        })
    }

    pub(crate) fn emitter(&self) -> RefMut<'_, Emitter> {
        self.emitter.borrow_mut()
    }

    pub(crate) fn word(&self, value: usize) -> Id {
        self.emitter().word(value as u32)
    }

    pub(crate) fn parameter(&self, ty: Id, size: usize) -> Handle {
        self.argument_bytes.set(self.argument_bytes.get().next_multiple_of(size) + size);
        self.require(
            self.argument_bytes.get() <= MAX_ARGUMENT_BYTES,
            format_args!("over {MAX_ARGUMENT_BYTES} bytes of arguments"),
        );
        Handle::everywhere(self.emitter().parameter(ty))
    }

    pub(crate) fn type_id(&self, ty: Type) -> Id {
        self.require(ty.element != Element::F64 || self.target.fp64, "fp64");
        self.check(
            matches!(ty.width, 1..=4 | 8 | 16),
            format_args!("a vector has 2, 3, 4, 8 or 16 components, not {}", ty.width),
        );
        self.emitter().ty(ty)
    }

    /// The id of something used at this point of this kernel.
    pub(crate) fn id(&self, owner: &Kernel, handle: Handle) -> Id {
        self.check(std::ptr::eq(self, owner), "it uses a value of another kernel");
        self.check(
            self.regions.borrow().contains(&handle.region),
            "a value is used outside the branch or loop that made it: carry it in a variable",
        );
        handle.id
    }

    pub(crate) fn instruction(&self, op: Op, ty: Id, operands: &[u32]) -> Handle {
        let region = self.regions.borrow().last().copied().unwrap_or(0);
        Handle { id: self.emitter().instruction(op, ty, operands), region }
    }

    pub(crate) fn statement(&self, op: Op, operands: &[u32]) {
        self.emitter().body.push(op, operands);
    }

    /// Records a mistake unless `holds`. Recording goes on, but the module is never assembled.
    pub(crate) fn check(&self, holds: bool, reason: impl Display) {
        if !holds {
            self.error.borrow_mut().get_or_insert_with(|| Error::Malformed {
                kernel: self.name.clone(),
                reason: reason.to_string(),
            });
        }
    }

    /// Records that the target lacks `feature`, unless `present`.
    pub(crate) fn require(&self, present: bool, feature: impl Display) {
        if !present {
            self.error.borrow_mut().get_or_insert_with(|| Error::Unsupported {
                kernel: self.name.clone(),
                feature: feature.to_string(),
                target: self.target.name.to_owned(),
            });
        }
    }
}
