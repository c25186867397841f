//! Intel's offline compiler, `libocloc.so`, which makes the code that the driver would make.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{ptr, slice};

use libloading::Library;
use zelith_error::lock;
use zelith_sys::{foreign_functions, load_failure};

use crate::{Error, Gpu, Result};

const OCLOC: &str = "libocloc.so";
const BACK_END: &str = "libigc.so.2";

// `oclocInvoke` takes a command line, source files, headers, and the files that it writes. Each list of
// files is a count and three arrays: contents, lengths and names.
foreign_functions!(Ocloc {
    oclocInvoke(
        u32, *const *const c_char,
        u32, *const *const u8, *const u64, *const *const c_char,
        u32, *const *const u8, *const u64, *const *const c_char,
        *mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char
    ) -> c_int;
    oclocFreeOutput(*mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char) -> c_int;
});

struct Compiler {
    ocloc: Ocloc,
    back_end_path: PathBuf,
    /// `ocloc` would load and unload the back end for every module.
    _back_end: Library,
}

static COMPILER: LazyLock<Result<Compiler>> = LazyLock::new(|| {
    let missing = |name| move |error| Error::Library(name, load_failure(&error));
    // SAFETY: these are Intel's libraries, and the signatures are those of `ocloc_api.h`. `dladdr`
    // gives a C string for an address in a loaded library.
    unsafe {
        let ocloc = Ocloc::load(OCLOC.as_ref()).map_err(missing(OCLOC))?;
        let back_end = Library::new(BACK_END).map_err(missing(BACK_END))?;
        let entry = *back_end.get::<*const c_void>("CIFCreateMain").map_err(missing(BACK_END))?;
        let mut place: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(entry, &mut place);
        Ok(Compiler {
            ocloc,
            back_end_path: OsStr::from_bytes(CStr::from_ptr(place.dli_fname).to_bytes()).into(),
            _back_end: back_end,
        })
    }
});

fn compiler() -> Result<&'static Compiler> {
    COMPILER.as_ref().map_err(Clone::clone)
}

/// Text that changes when the compiler does, for the keys of a cache.
pub fn compiler_identity() -> Result<String> {
    let unreadable = |error: std::io::Error| Error::Library(BACK_END, error.to_string());
    let path = compiler()?.back_end_path.canonicalize().map_err(unreadable)?;
    Ok(format!("{} {}", path.display(), path.metadata().map_err(unreadable)?.len()))
}

/// Builds SPIR-V with the driver's build `flags`, and gives a native binary.
pub fn compile(spirv: &[u8], gpu: &Gpu, flags: &str) -> Result<Vec<u8>> {
    let mut words = vec!["ocloc", "compile", "-spirv_input", "-file", "module.spv"];
    words.extend(["-output", "module", "-output_no_suffix", "-device", gpu.name]);
    if !flags.trim().is_empty() {
        words.extend(["-options", flags]);
    }
    let words: Vec<CString> = (words.into_iter().map(CString::new))
        .collect::<std::result::Result<_, _>>()
        .map_err(|error| Error::Build(format!("error: the build flags: {error}")))?;
    let (succeeded, files) = compiler()?.run(&words, spirv);
    let file = |name: &str| files.iter().find(|file| file.0 == name).map(|file| file.1.clone());
    file("module.bin").filter(|_| succeeded).ok_or_else(|| {
        Error::Build(String::from_utf8_lossy(&file("stdout.log").unwrap_or_default()).into_owned())
    })
}

impl Compiler {
    /// Gives whether the command succeeded, and the name and contents of each file that it wrote.
    fn run(&self, words: &[CString], spirv: &[u8]) -> (bool, Vec<(String, Vec<u8>)>) {
        // It installs signal handlers for the length of a build, so builds take turns.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        let words: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).collect();
        let (mut count, mut contents, mut lengths, mut names) =
            (0, ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the inputs outlive the call. The outputs have `count` entries until they are freed.
        unsafe {
            let status = (self.ocloc.oclocInvoke)(
                words.len() as u32,
                words.as_ptr(),
                1,
                &spirv.as_ptr(),
                &(spirv.len() as u64),
                &c"module.spv".as_ptr(),
                0,
                ptr::null(),
                ptr::null(),
                ptr::null(),
                &mut count,
                &mut contents,
                &mut lengths,
                &mut names,
            );
            let mut files = Vec::new();
            for index in 0..count as usize {
                let name = CStr::from_ptr(*names.add(index)).to_string_lossy().into_owned();
                let bytes =
                    slice::from_raw_parts(*contents.add(index), *lengths.add(index) as usize);
                files.push((name, bytes.to_vec()));
            }
            (self.ocloc.oclocFreeOutput)(&mut count, &mut contents, &mut lengths, &mut names);
            (status == 0, files)
        }
    }
}
