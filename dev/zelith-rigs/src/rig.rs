//! The environments in which Level Zero finds a GPU.

use crate::old_intel::{debian_12, old_compiler};
use crate::system::{capture, env_path, printed, search_path};
use crate::{
    DebianTree, cache_dir, cargo, host_loader, intel_stack, old_loader, opencl_cpu_runtime,
    reexecute, workspace_root,
};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, OnceLock};
use tempfile::TempDir;

pub(crate) const LOG: &str = "ZELITH_BRIDGE_LOG";

#[derive(Clone, Debug)]
enum Driver {
    Bridge { devices: String },
    Simulated { target: String },
    Debian12,
}

/// A Level Zero loader and driver to run test code or a program on, with the validation layer and leak checker on.
///
/// A rig has a temporary `ZELITH_CACHE_DIR`, which all its runs and commands share until it is dropped.
#[derive(Clone, Debug)]
pub struct Rig {
    driver: Driver,
    old_loader: bool,
    old_compiler: bool,
    libraries: Vec<PathBuf>,
    variables: Vec<(OsString, OsString)>,
    cache: Arc<TempDir>,
}

impl Rig {
    /// The bridge, which executes kernels. `devices` is a `ZELITH_BRIDGE` list such as `bmg` or `tgllp,bmg`;
    /// entries that name no engine get [`test_engine`].
    pub fn bridge(devices: &str) -> Self {
        Self::bridge_on(devices, &test_engine())
    }

    /// As [`bridge`](Self::bridge), but on the interpreter, which builds kernels at once, unless
    /// `ZELITH_TEST_ENGINE` chooses.
    pub fn interpreted(devices: &str) -> Self {
        Self::bridge_on(devices, &engine_or("interpreter"))
    }

    fn bridge_on(devices: &str, engine: &str) -> Self {
        let with_engine = |device: &str| {
            let is_settled = engine == "cpu" || device.is_empty() || device.contains('@');
            if is_settled { device.to_owned() } else { format!("{device}@{engine}") }
        };
        Self::new(Driver::Bridge {
            devices: devices.split(',').map(with_engine).collect::<Vec<_>>().join(","),
        })
    }

    /// Intel's own driver posing as `target`. It checks calls and builds modules, but kernels do not execute,
    /// so `ZELITH_SELF_CHECK` is off.
    pub fn simulated(target: &str) -> Self {
        Self::new(Driver::Simulated { target: target.to_owned() })
    }

    /// As [`simulated`](Self::simulated), but Debian 12's own driver 22.43, compiler and loader, posing as an
    /// Arc A770. It reports Level Zero 1.3, and no IP version.
    pub fn debian_12() -> Self {
        Self::new(Driver::Debian12)
    }

    fn new(driver: Driver) -> Self {
        let cache = Arc::new(tempfile::tempdir().expect("a temporary folder"));
        Self {
            driver,
            old_loader: false,
            old_compiler: false,
            libraries: Vec::new(),
            variables: Vec::new(),
            cache,
        }
    }

    /// Uses loader 1.8, which has no leak checker, in place of the current one.
    #[must_use]
    pub fn old_loader(mut self) -> Self {
        self.old_loader = true;
        self
    }

    /// Gives [`simulated`](Self::simulated) a compiler that ends the process on Intel's matrix and 2D block
    /// extensions, as those that the B580 and Lunar Lake came with do.
    #[must_use]
    pub fn old_compiler(mut self) -> Self {
        self.old_compiler = true;
        self
    }

    /// Turns off the validation layer and its leak checker, for a program that is not under test.
    #[must_use]
    pub fn without_checks(self) -> Self {
        self.env("ZE_ENABLE_VALIDATION_LAYER", "0")
    }

    /// Turns off the leak checker alone, for a test that leaks on purpose.
    #[must_use]
    pub fn leaky(self) -> Self {
        self.env("ZEL_ENABLE_BASIC_LEAK_CHECKER", "0")
    }

    /// Lets a program on Intel's driver find shared libraries in these folders too.
    #[must_use]
    pub fn libraries(mut self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        self.libraries.extend(folders);
        self
    }

    /// Sets an environment variable, over any that the rig sets.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Runs `body` on this rig, by running the current `#[test]` again in a child process.
    ///
    /// A test may call this many times. Its code before a call runs in that call's child too, so keep that cheap
    /// and repeatable, and pass temporary paths through [`env`](Self::env).
    ///
    /// # Panics
    /// Unless `body` ran to its end, the child exited cleanly, and it printed no leak or validation error.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        let loader = if self.old_loader { " with loader 1.8" } else { "" };
        let compiler = if self.old_compiler { " with the old compiler" } else { "" };
        let name = format!("{:?}{loader}{compiler}", self.driver);
        reexecute::in_own_process(&name, |test_program| self.command(test_program), body);
    }

    /// As [`run`](Self::run), with the bridge's calls logged for [`bridge_log`](crate::bridge_log).
    #[track_caller]
    pub fn run_logged(self, body: impl FnOnce()) {
        let log = tempfile::NamedTempFile::new().expect("a temporary file");
        self.env(LOG, log.path()).run(body);
    }

    /// A command that starts `program` on this rig. The leak checker prints its table at exit.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let program = program.as_ref();
        let loader = match self.driver {
            _ if self.old_loader => Some(old_loader()),
            // Intel's compiler needs the libraries of its own stack.
            Driver::Bridge { ref devices } if devices.contains("@xe") => None,
            Driver::Bridge { .. } => host_loader(),
            Driver::Simulated { .. } | Driver::Debian12 => None,
        };
        let mut command = match (&self.driver, loader) {
            (Driver::Bridge { devices }, Some(loader)) if !devices.contains("@xe") => {
                let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
                let inherited =
                    std::env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
                let search = search_path([loader].into_iter().chain(inherited));
                let mut command = Command::new(program);
                command.env("LD_LIBRARY_PATH", search);
                command
            }
            (_, loader) => {
                let mut preferred: Vec<PathBuf> =
                    loader.into_iter().chain(self.old_compiler.then(old_compiler)).collect();
                preferred.push(self.stack().libraries());
                preferred.extend_from_slice(&self.libraries);
                self.stack().command_preferring(&preferred, &on_path(program))
            }
        };
        match &self.driver {
            Driver::Bridge { devices } => select_bridge(&mut command, devices),
            Driver::Simulated { target } => select_simulation(&mut command, &self.stack(), target),
            Driver::Debian12 => {
                select_simulation(&mut command, &self.stack(), "dg2");
                // This driver writes a capture of its commands to the current folder.
                command.env("AUBDumpCaptureFileName", "/dev/null");
            }
        }
        for check in [
            "ZE_ENABLE_VALIDATION_LAYER",
            "ZE_ENABLE_PARAMETER_VALIDATION",
            "ZEL_ENABLE_BASIC_LEAK_CHECKER",
        ] {
            command.env(check, "1");
        }
        command.env_remove(reexecute::POSITION).env("ZELITH_CACHE_DIR", self.cache.path());
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        command
    }

    fn stack(&self) -> DebianTree {
        if matches!(self.driver, Driver::Debian12) { debian_12() } else { intel_stack() }
    }

    /// Panics if the `output` of a [`command`](Self::command) reports a leak or a validation error.
    #[track_caller]
    pub fn assert_clean(output: &Output) {
        let printed = printed(output);
        assert!(reexecute::complaint(&printed).is_none(), "Level Zero was misused\n{printed}");
    }
}

/// The engine behind [`Rig::bridge`]: `ZELITH_TEST_ENGINE`, or `cpu`.
pub fn test_engine() -> String {
    engine_or("cpu")
}

fn engine_or(default: &str) -> String {
    std::env::var("ZELITH_TEST_ENGINE").unwrap_or_else(|_| default.to_owned())
}

/// The path of `libzelith_bridge.so`: `ZELITH_TEST_BRIDGE`, else built from this checkout.
pub fn bridge_library() -> &'static Path {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    LIBRARY.get_or_init(|| env_path("ZELITH_TEST_BRIDGE").unwrap_or_else(build_bridge))
}

fn build_bridge() -> PathBuf {
    let mut cargo = cargo();
    cargo.args([
        "build",
        "--package",
        "zelith-bridge",
        "--lib",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = capture(cargo.current_dir(workspace_root())).unwrap_or_else(|error| {
        panic!("cannot build the bridge (ZELITH_TEST_BRIDGE can name one): {error}")
    });
    let library = messages.split('"').find(|text| text.ends_with("/libzelith_bridge.so"));
    library.expect("cargo names the library that it built").into()
}

fn select_bridge(command: &mut Command, devices: &str) {
    let builds =
        env_path("ZELITH_BRIDGE_CACHE").unwrap_or_else(|| cache_dir().join("bridge-builds"));
    command.env("ZELITH_BRIDGE", devices).env("ZELITH_BRIDGE_CACHE", builds);
    command
        .env("ZE_ENABLE_ALT_DRIVERS", bridge_library())
        .env("ZELITH_TEST_BRIDGE", bridge_library());
    if !devices.split(',').all(|device| device.ends_with("@cuda")) {
        command.env("ZELITH_BRIDGE_OPENCL", opencl_cpu_runtime());
    }
}

fn select_simulation(command: &mut Command, stack: &DebianTree, target: &str) {
    let slices_by_subslices_by_units = match target {
        "tgllp" => "1x6x16",
        "cri" => "4x4x8",
        "dg2" => "8x4x16",
        _ => "5x4x8",
    };
    command.env("ZE_ENABLE_ALT_DRIVERS", stack.libraries().join("libze_intel_gpu.so.1")).envs([
        ("ProductFamilyOverride", target),
        ("HardwareInfoOverride", slices_by_subslices_by_units),
        ("NEOReadDebugKeys", "1"),
        ("SetCommandStreamReceiver", "1"),
        ("UseAubStream", "0"),
        ("UseExternalAllocatorForSshAndDsh", "0"),
        ("NEO_CACHE_PERSISTENT", "0"),
        ("ZELITH_SELF_CHECK", "off"),
    ]);
}

/// A dynamic linker that is run by hand does not search the `PATH`.
fn on_path(program: &Path) -> PathBuf {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search).map(|folder| folder.join(program));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| program.to_owned())
}
