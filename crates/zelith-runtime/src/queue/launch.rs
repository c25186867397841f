//! A launch's geometry and arguments.

use std::{ffi::c_void, ptr, slice, sync::Arc};

use bytemuck::Pod;
use zelith_sys::*;

use crate::{
    Buffer, Bytes, Kernel, Result,
    error::require,
    ffi::{Caller, call},
    handles::RawContext,
    kind::Kind,
    memory::{Allocation, Region},
    module::Parameter,
    pool::Access,
};

/// How many work-groups a launch has, and how many work-items each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Work-groups along x, y and z.
    pub groups: [u32; 3],
    /// Work-items of one work-group along x, y and z.
    pub group_size: [u32; 3],
}

impl Grid {
    /// A grid in three dimensions.
    pub fn new(groups: [u32; 3], group_size: [u32; 3]) -> Self {
        Self { groups, group_size }
    }

    /// Enough work-groups along x for `items` work-items. The last group may run past `items`.
    pub fn linear(items: u32, group_size: u32) -> Self {
        Self::new([items.div_ceil(group_size.max(1)), 1, 1], [group_size, 1, 1])
    }

    /// Work-items along x, y and z.
    pub fn global_size(self) -> [u64; 3] {
        [0, 1, 2].map(|axis| u64::from(self.groups[axis]) * u64::from(self.group_size[axis]))
    }
}

/// One argument of a kernel.
///
/// Numbers convert with `into()`, and so does `&Buffer`, as [`Arg::write`].
#[derive(Clone, Copy)]
pub struct Arg<'a>(Value<'a>);

#[derive(Clone, Copy)]
enum Value<'a> {
    Number([u8; 8], u8),
    Bytes(&'a [u8]),
    Buffer(&'a Region, Access),
    Table(&'a BufferTable),
    Local(usize),
    Null,
}

impl<'a> Arg<'a> {
    /// A buffer that the kernel only reads, so that other readers may run beside it.
    pub fn read<T: Pod>(buffer: &'a Buffer<T, impl Kind>) -> Self {
        Self(Value::Buffer(&buffer.region, Access::Read))
    }

    /// A buffer that the kernel may read and write.
    pub fn write<T: Pod>(buffer: &'a Buffer<T, impl Kind>) -> Self {
        Self(Value::Buffer(&buffer.region, Access::Write))
    }

    /// A value of any plain type, such as a `half`, a vector or a structure, or its bytes.
    pub fn value<T: Pod>(value: &'a [T]) -> Self {
        Self(Value::Bytes(bytemuck::cast_slice(value)))
    }

    /// A pointer to this many bytes of the work-group's local memory.
    pub fn local(bytes: usize) -> Self {
        Self(Value::Local(bytes))
    }

    /// A null pointer, for a buffer that is optional.
    pub fn null() -> Self {
        Self(Value::Null)
    }

    pub(super) fn uses(
        &self,
    ) -> impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone + use<'a> {
        let (regions, access) = match self.0 {
            Value::Buffer(region, access) => (slice::from_ref(region), access),
            Value::Table(table) => (&table.regions[..], Access::Write),
            _ => (&[][..], Access::Read),
        };
        regions.iter().map(move |region| (&region.allocation, access))
    }

    fn as_parameter(&self) -> Parameter {
        match self.0 {
            Value::Number(_, bytes) => Parameter::Value(bytes.into()),
            Value::Bytes(bytes) => Parameter::Value(bytes.len()),
            Value::Buffer(..) | Value::Table(_) | Value::Null => Parameter::Buffer,
            Value::Local(_) => Parameter::Local,
        }
    }
}

macro_rules! number_arguments {
    ($($number:ty),*) => {$(
        impl From<$number> for Arg<'_> {
            fn from(number: $number) -> Self {
                let mut bytes = [0; 8];
                bytes[..size_of::<$number>()].copy_from_slice(&number.to_ne_bytes());
                Self(Value::Number(bytes, size_of::<$number>() as u8))
            }
        }
    )*};
}

number_arguments!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl<'a, T: Pod, K: Kind> From<&'a Buffer<T, K>> for Arg<'a> {
    fn from(buffer: &'a Buffer<T, K>) -> Self {
        Self::write(buffer)
    }
}

impl<'a> From<&'a BufferTable> for Arg<'a> {
    fn from(table: &'a BufferTable) -> Self {
        Self(Value::Table(table))
    }
}

/// Any number of buffers as one argument: a pointer to an array of their 64-bit addresses.
///
/// A launch that takes it turns on indirect access, and counts as writing every buffer in it.
/// The kernel must not write the array itself.
#[derive(Clone)]
pub struct BufferTable {
    /// The array of addresses, and then the buffers.
    pub(super) regions: Vec<Region>,
}

/// A launch that fits the device and the kernel.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub args: &'a [Arg<'a>],
    pub grid: Grid,
}

impl<'a> Launch<'a> {
    pub fn checked(kernel: &'a Kernel, grid: Grid, args: &'a [Arg<'a>]) -> Result<Self> {
        let launch = Self { kernel, args, grid };
        launch.check_grid()?;
        launch.check_arguments()?;
        Ok(launch)
    }

    fn check_grid(&self) -> Result<()> {
        let (name, device) = (self.kernel.name(), self.kernel.context().device.info());
        let Grid { groups, group_size } = self.grid;
        let fits =
            |sizes: [u32; 3], limits: [u32; 3]| (0..3).all(|axis| sizes[axis] <= limits[axis]);
        let items = group_size.iter().fold(1u32, |product, &size| product.saturating_mul(size));
        let limit = self.kernel.info().max_group_size;
        require!(
            (1..=limit).contains(&items) && fits(group_size, device.max_group_dimensions),
            "cannot launch `{name}` with work-groups of {group_size:?}: on {} they hold 1 to \
             {limit} work-items, and at most {:?} by axis",
            device.name,
            device.max_group_dimensions
        );
        require!(
            fits(groups, device.max_group_counts),
            "cannot launch `{name}` over {groups:?} work-groups: {} takes at most {:?}",
            device.name,
            device.max_group_counts
        );
        let required = self.kernel.info().required_group_size.unwrap_or(group_size);
        require!(
            required == group_size,
            "`{name}` was written for work-groups of {required:?}, not {group_size:?}"
        );
        Ok(())
    }

    fn check_arguments(&self) -> Result<()> {
        let (name, device) = (self.kernel.name(), self.kernel.context().device.info());
        let parameters = self.kernel.parameters();
        let (wanted, given) = (parameters.len(), self.args.len());
        require!(wanted == given, "`{name}` takes {wanted} arguments, but was given {given}");

        let mut local_bytes = u64::from(self.kernel.info().local_memory_bytes);
        for (index, (arg, wanted)) in self.args.iter().zip(parameters).enumerate() {
            let given = arg.as_parameter();
            require!(
                wanted.is_none_or(|wanted| wanted == given),
                "argument {index} of `{name}` must be {}, not {given}",
                wanted.unwrap_or(given)
            );
            if let Value::Local(bytes) = arg.0 {
                local_bytes = local_bytes.saturating_add(bytes as u64);
            }
            for (allocation, _) in arg.uses() {
                let bytes = allocation.bytes() as u64;
                require!(
                    bytes <= device.max_allocation_bytes || self.kernel.takes_large_buffers(),
                    "argument {index} of `{name}` is part of a {} buffer, in which the kernel's \
                     32-bit offsets would wrap: build its module with large buffers enabled",
                    Bytes(bytes)
                );
            }
        }
        require!(
            local_bytes <= device.local_memory_bytes.into(),
            "`{name}` needs {local_bytes} bytes of local memory, but {} has {}",
            device.name,
            device.local_memory_bytes
        );
        Ok(())
    }

    /// # Safety
    /// As for `Operation::append`.
    pub unsafe fn append(
        &self,
        context: &RawContext,
        list: ze_command_list_handle_t,
        timestamp: ze_event_handle_t,
    ) -> Result<()> {
        // The settings belong to the kernel object until the append copies them.
        let mut settings = self.kernel.settings();
        let kernel = self.kernel.as_raw();
        if settings.group_size != self.grid.group_size {
            let [x, y, z] = self.grid.group_size;
            settings.group_size = [0; 3];
            // SAFETY: the lock keeps other threads off the kernel.
            unsafe { call!(context, zeKernelSetGroupSize(kernel, x, y, z)) }?;
            settings.group_size = self.grid.group_size;
        }
        for (index, arg) in (0..).zip(self.args) {
            let address: *mut c_void = match arg.0 {
                Value::Buffer(region, _) => region.address(),
                Value::Table(table) => table.regions[0].address(),
                _ => ptr::null_mut(),
            };
            let (bytes, value): (_, *const c_void) = match &arg.0 {
                Value::Number(value, bytes) => (usize::from(*bytes), value.as_ptr().cast()),
                Value::Bytes(value) => (value.len(), value.as_ptr().cast()),
                Value::Local(bytes) => (*bytes, ptr::null()),
                _ => (size_of_val(&address), (&raw const address).cast()),
            };
            // SAFETY: the lock is held, and `value` is null or points to `bytes` bytes.
            unsafe { call!(context, zeKernelSetArgumentValue(kernel, index, bytes, value)) }?;
            if matches!(arg.0, Value::Table(_)) && !settings.indirect {
                let flags = ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE;
                // SAFETY: the lock is held.
                unsafe { call!(context, zeKernelSetIndirectAccess(kernel, flags)) }?;
                settings.indirect = true;
            }
        }
        let [x, y, z] = self.grid.groups;
        let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
        // SAFETY: every argument is set and the lock is held; the caller vouches for the rest.
        unsafe {
            call!(
                context,
                zeCommandListAppendLaunchKernel(
                    list,
                    kernel,
                    &groups,
                    timestamp,
                    0,
                    ptr::null_mut()
                )
            )
        }
    }
}
