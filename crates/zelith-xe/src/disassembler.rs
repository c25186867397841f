//! Intel's assembler library, IGA, which turns machine code into text.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use zelith_sys::{foreign_functions, load_failure};

use crate::gpu::Generation;
use crate::{Error, Gpu, Result};

const IGA: &str = "libiga64.so.2";

const HEX_FLOATS: u32 = 0x04;
const OFFSETS: u32 = 0x08;
const LOADS_AND_STORES: u32 = 0x40;

#[repr(C)]
pub struct ContextOptions {
    size: usize,
    platform: u32,
}

#[repr(C)]
pub struct DisassembleOptions {
    size: u32,
    formatting: u32,
    defaults: [u32; 4],
}

foreign_functions!(Disassembler {
    iga_context_create(*const ContextOptions, *mut *mut c_void) -> c_int;
    iga_context_disassemble(
        *mut c_void, *const DisassembleOptions, *const u8, u32, *const c_void, *mut c_void, *mut *const c_char
    ) -> c_int;
    iga_context_release(*mut c_void) -> c_int;
});

static DISASSEMBLER: LazyLock<Result<Disassembler>> = LazyLock::new(|| {
    // SAFETY: this is Intel's library, and the signatures are those of its `iga.h`.
    unsafe { Disassembler::load(IGA.as_ref()) }
        .map_err(|error| Error::Library(IGA, load_failure(&error)))
});

/// One instruction a line, after its offset. A label is `L` and an offset in decimal.
pub fn disassemble(code: &[u8], gpu: &Gpu) -> Result<String> {
    let iga = DISASSEMBLER.as_ref().map_err(Clone::clone)?;
    let platform = match gpu.generation {
        Generation::XeHpg => 1 << 24 | 2,
        Generation::Xe2 => 2 << 24,
    };
    let context_options = ContextOptions { size: size_of::<ContextOptions>(), platform };
    let options = DisassembleOptions {
        size: size_of::<DisassembleOptions>() as u32,
        formatting: HEX_FLOATS | OFFSETS | LOADS_AND_STORES,
        defaults: [0; 4],
    };
    let (mut context, mut text) = (ptr::null_mut(), ptr::null());
    // SAFETY: the options and the code outlive the calls, and the text lives as long as the context.
    unsafe {
        if (iga.iga_context_create)(&context_options, &mut context) != 0 {
            return Err(Error::Library(IGA, format!("this version does not know {}", gpu.name)));
        }
        let (length, no_labeller) = (code.len() as u32, ptr::null());
        let status = (iga.iga_context_disassemble)(
            context,
            &options,
            code.as_ptr(),
            length,
            no_labeller,
            ptr::null_mut(),
            &mut text,
        );
        let text = (status == 0).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        (iga.iga_context_release)(context);
        text.ok_or_else(|| Error::Binary(format!("holds what is not machine code of {}", gpu.name)))
    }
}
