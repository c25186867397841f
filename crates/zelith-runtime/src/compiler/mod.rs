//! What the driver's compiler can be given without ending the process.

mod fatal;
mod features;
mod identity;

use std::{
    collections::BTreeMap,
    env, fs,
    path::PathBuf,
    sync::{LazyLock, Mutex},
};

use fatal::Witness;
pub use fatal::{FatalBuild, blame_builds_on_request, blame_current_build};
use features::{FEATURES, Feature};
use zelith_error::lock;

use crate::{
    DeviceInfo, DriverInfo, Finding, Problem, Store, cache_dir, extensions::spirv_extensions,
};

/// The version of the keys and values in the folder `extensions`.
///
/// A key is a line with this version, the GPU's model, the driver's version and the compiler, and
/// then the name of an extension. The value is `works`, or how the compiler failed.
const FORMAT: u32 = 1;
const STORE_BYTES: u64 = 1 << 20;
const WORKS: &str = "works";

/// This process's own verdicts, which must hold even where the cache cannot be written.
static VERDICTS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

static XMX_IS_OFF: LazyLock<bool> = LazyLock::new(|| {
    let value = env::var_os("ZELITH_XMX").unwrap_or_default();
    if !["", "on", "off"].iter().any(|known| value.eq_ignore_ascii_case(known)) {
        tracing::warn!("ZELITH_XMX is {value:?}, which is ignored: set it to on or off");
    }
    value.eq_ignore_ascii_case("off")
});

/// Why a feature of the hardware is not used.
#[derive(Debug)]
enum Obstacle {
    SwitchedOff,
    OldDriver,
    NoIpVersion,
    /// The compiler failed a trial, in this way.
    Compiler(String),
}

/// What was known, when a device was listed, of the compiler that builds its kernels.
#[derive(Debug)]
pub struct Compiler {
    /// Names the model of GPU, the driver and the compiler.
    owner: String,
    verdicts: Option<Store>,
    builds: Option<PathBuf>,
    /// Those that the hardware has.
    features: Vec<(&'static Feature, Option<Obstacle>)>,
    fatal_builds: Vec<FatalBuild>,
}

impl Compiler {
    pub(crate) fn new(device: &DeviceInfo, driver: &DriverInfo) -> Self {
        let hardware = device.model_key();
        let software = (driver.version, driver.api_version, identity::loaded_compiler());
        let owner = format!("{FORMAT} {hardware} {software:?}\n");
        let builds =
            cache_dir().map(|cache| cache.join("builds").join(fatal::digest(owner.as_bytes())));
        let mut compiler = Self {
            owner,
            verdicts: Store::in_cache("extensions", STORE_BYTES),
            fatal_builds: builds.as_deref().map(FatalBuild::all_in).unwrap_or_default(),
            builds,
            features: Vec::new(),
        };
        let in_hardware = spirv_extensions(device.vendor_id, device.likely_ip_version());
        for feature in FEATURES.iter().filter(|feature| in_hardware.contains(&feature.extension)) {
            let obstacle = if *XMX_IS_OFF {
                Some(Obstacle::SwitchedOff)
            } else if !driver.is_at_least(feature.since.build) {
                Some(Obstacle::OldDriver)
            } else if !device.has_spirv_extension(feature.extension) {
                Some(Obstacle::NoIpVersion)
            } else {
                compiler.verdict(feature.extension).and_then(Result::err).map(Obstacle::Compiler)
            };
            compiler.features.push((feature, obstacle));
        }
        compiler
    }

    /// What to add to a key, so that its entry does not outlive an update of the compiler alone.
    /// Empty where the driver's version covers the compiler.
    pub fn key_suffix(&self) -> String {
        identity::loaded_compiler().map(|compiler| format!("{compiler}\n")).unwrap_or_default()
    }

    /// Whether it is IGC, which can be older than the driver's build suggests.
    pub fn is_intels(&self) -> bool {
        cfg!(windows) || identity::loaded_compiler().is_some()
    }

    /// Whether the hardware has a feature that is not used.
    pub fn withholds_any(&self) -> bool {
        self.features.iter().any(|(_, obstacle)| obstacle.is_some())
    }

    pub(crate) fn withholds(&self, extension: &str) -> bool {
        self.features.iter().any(|(feature, why)| why.is_some() && feature.covers(extension))
    }

    /// The extensions that only a trial of the compiler can tell about.
    pub fn risky_extensions(&self) -> impl Iterator<Item = &'static str> {
        let features = self.features.iter();
        features
            .filter(|(_, obstacle)| matches!(obstacle, None | Some(Obstacle::Compiler(_))))
            .map(|(feature, _)| feature.extension)
    }

    /// Whether the compiler took this extension, or what went wrong. `None` if it was never tried.
    pub fn verdict(&self, extension: &str) -> Option<Result<(), String>> {
        let key = format!("{}{extension}", self.owner);
        let stored = || String::from_utf8(self.verdicts.as_ref()?.get(key.as_bytes())?).ok();
        let own = lock(&VERDICTS).get(&key).cloned();
        own.or_else(stored).map(|text| if text == WORKS { Ok(()) } else { Err(text) })
    }

    /// Records a trial, for the devices that are listed from now on, in any process.
    pub fn set_verdict(&self, extension: &str, verdict: Result<(), &str>) {
        let (key, text) = (format!("{}{extension}", self.owner), verdict.err().unwrap_or(WORKS));
        if let Some(store) = &self.verdicts
            && let Err(error) = store.put(key.as_bytes(), text.as_bytes())
        {
            tracing::debug!("cannot store the verdict on {extension}: {error}");
        }
        lock(&VERDICTS).insert(key, text.to_owned());
    }

    /// The death of an earlier process in building this module, if there was one.
    pub fn fatal_build(&self, spirv: &[u8]) -> Option<&FatalBuild> {
        if self.fatal_builds.is_empty() {
            return None;
        }
        let digest = fatal::digest(spirv);
        self.fatal_builds.iter().find(|build| build.digest == digest)
    }

    /// A fatal build with an extension that the compiler is not known ever to have taken. Every
    /// other kernel that uses it would probably cost a process too.
    pub fn suspicion(&self, extension: &str) -> Option<&FatalBuild> {
        let mut builds = self.fatal_builds.iter();
        let build = builds.find(|build| build.extensions.iter().any(|used| used == extension))?;
        self.verdict(extension).is_none().then_some(build)
    }

    /// Runs `build`, so that later processes learn of it if it never returns. With `remember`
    /// off, nothing is written.
    pub(crate) fn watch<T>(
        &self,
        module: Watched<'_>,
        remember: bool,
        build: impl FnOnce() -> crate::Result<T>,
    ) -> crate::Result<T> {
        if let Some(earlier) = self.fatal_build(module.spirv)
            && remember
            && fs::remove_file(&earlier.record).is_ok()
        {
            tracing::warn!(
                "an earlier process died while the driver's compiler was building `{}`, which is \
                 now tried again",
                earlier.kernel
            );
        }
        let is_used = |risky: &&str| module.extensions.iter().any(|used| used == risky);
        let risky: Vec<&str> = self.risky_extensions().filter(is_used).collect();
        let folder = self.builds.as_deref().filter(|_| remember);
        let built = Witness::new(folder, module.spirv, module.kernel, &risky).watch(build)?;
        for extension in risky {
            if remember && self.verdict(extension).is_none() {
                self.set_verdict(extension, Ok(()));
            }
        }
        Ok(built)
    }

    /// What is not used, and how to get it back.
    pub(crate) fn findings(&self, driver: &DriverInfo) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (feature, obstacle) in &self.features {
            let Some(obstacle) = obstacle else { continue };
            let (name, release) = (feature.name, &feature.since);
            let (why, fix) = match obstacle {
                Obstacle::SwitchedOff => ("ZELITH_XMX is off".into(), "unset it".into()),
                Obstacle::OldDriver => (
                    format!("the driver ({}) is too old", driver.describe_build()),
                    format!("install Intel's compute runtime {} or later", release.name),
                ),
                Obstacle::NoIpVersion => (
                    "the driver does not report the GPU's IP version".into(),
                    format!("install Intel's compute runtime {} or later", release.name),
                ),
                Obstacle::Compiler(how) => (
                    format!("the driver's compiler fails on {} ({how})", feature.extension),
                    format!(
                        "install Intel's graphics compiler (IGC) {} or later, which comes with \
                         compute runtime {}",
                        release.compiler, release.name
                    ),
                ),
            };
            let summary =
                format!("runs without {name}, so 16-bit and 8-bit products are slower: {why}");
            findings.push(Finding { problem: Problem::LostFeature, summary, fix });
        }
        findings.extend(self.fatal_builds.iter().map(|build| Finding {
            problem: Problem::LostFeature,
            summary: format!(
                "avoids the kernel `{}`: a process died while the driver's compiler was building it",
                build.kernel
            ),
            fix: format!("update the driver, or delete {} to try again", build.record.display()),
        }));
        findings
    }
}

/// The module of a build.
pub(crate) struct Watched<'a> {
    pub spirv: &'a [u8],
    /// Its first kernel.
    pub kernel: &'a str,
    pub extensions: &'a [String],
}
