//! `ZELITH_BRIDGE_OPTIONS`: limits and habits of the driver that a test may change.

use std::sync::LazyLock;
use std::time::Duration;

use zelith_sys::ze_api_version_t;

pub struct Settings {
    pub api: ze_api_version_t,
    pub driver_version: u32,
    pub max_group_size: Option<u32>,
    /// Limits that the driver does not report, and that only `zeKernelCreate` finds.
    pub kernel_group_size: u32,
    pub kernel_local_memory: u64,
    pub memory: Option<u64>,
    pub max_allocation: Option<u64>,
    pub timestamp_start: Option<u64>,
    pub timestamp_bits: Option<u32>,
    pub vendor: Option<u32>,
    pub overcommit: bool,
    pub sticky_init: bool,
    pub delay: Duration,
    pub hidden_extensions: Vec<String>,
    /// SPIR-V extensions that the compiler does not know.
    unknown_extensions: Vec<String>,
    /// Why the variable could not be read; the driver then refuses to start.
    pub problem: Option<String>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut settings = Settings {
        api: ze_api_version_t::new(1, 15),
        driver_version: 0x0103_98D2,
        max_group_size: None,
        kernel_group_size: u32::MAX,
        kernel_local_memory: u64::MAX,
        memory: None,
        max_allocation: None,
        timestamp_start: None,
        timestamp_bits: None,
        vendor: None,
        overcommit: false,
        sticky_init: false,
        delay: Duration::ZERO,
        hidden_extensions: Vec::new(),
        unknown_extensions: Vec::new(),
        problem: None,
    };
    for option in items(&variable("ZELITH_BRIDGE_OPTIONS")) {
        if settings.apply(option).is_none() {
            settings.problem = Some(format!(
                "ZELITH_BRIDGE_OPTIONS: `{option}` is not an option; docs/bridge.md lists them"
            ));
        }
    }
    settings
});

/// An environment variable, empty when unset.
pub fn variable(name: &str) -> String {
    std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned()
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A decimal or `0x` number.
pub fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let wide = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    wide.ok()?.try_into().ok()
}

impl Settings {
    fn apply(&mut self, option: &str) -> Option<()> {
        match option.split_once('=').unwrap_or((option, "")) {
            ("api", version) => {
                self.api = ze_api_version_t::new(1, number(version.strip_prefix("1.")?)?)
            }
            ("driver-version", value) => self.driver_version = number(value)?,
            ("max-group-size", value) => {
                self.max_group_size = Some(number(value).filter(|&size| size > 0)?)
            }
            ("kernel-group-size", value) => {
                self.kernel_group_size = number(value).filter(|&size| size > 0)?
            }
            ("kernel-local-memory", value) => self.kernel_local_memory = number(value)?,
            ("memory", value) => self.memory = Some(number(value)?),
            ("max-allocation", value) => self.max_allocation = Some(number(value)?),
            ("timestamp-start", value) => self.timestamp_start = Some(number(value)?),
            ("timestamp-bits", value) => {
                self.timestamp_bits = Some(number(value).filter(|bits| (1..=64).contains(bits))?)
            }
            ("vendor", value) => self.vendor = Some(number(value)?),
            ("overcommit", "") => self.overcommit = true,
            ("sticky-init", "") => self.sticky_init = true,
            ("delay-ms", value) => self.delay = Duration::from_millis(number(value)?),
            ("hide-extension", name) => self.hidden_extensions.push(name.to_owned()),
            ("compiler-lacks", name) => self.unknown_extensions.push(name.to_owned()),
            _ => return None,
        }
        Some(())
    }

    /// Whether the driver speaks API 1.`minor`.
    pub fn speaks(&self, minor: u16) -> bool {
        self.api >= ze_api_version_t::new(1, minor)
    }

    /// Whether the driver's version is that of an Intel build before `build`.
    pub fn predates(&self, build: u32) -> bool {
        const BUILD_ZERO: u32 = 0x0103_0000;
        (BUILD_ZERO + 1..BUILD_ZERO + build).contains(&self.driver_version)
    }

    /// Intel's driver honoured the in-order flags of API 1.7 while it still reported 1.6.
    pub fn has_in_order_lists(&self) -> bool {
        self.speaks(7) || self.speaks(6) && !self.predates(32149)
    }

    /// Whether the compiler that comes with this driver has heard of a SPIR-V extension.
    pub fn compiler_knows(&self, extension: &str) -> bool {
        let first_build = match extension {
            "SPV_KHR_cooperative_matrix" => 29735,
            "SPV_INTEL_subgroup_matrix_multiply_accumulate" | "SPV_INTEL_2d_block_io" => 33578,
            _ => 0,
        };
        !self.predates(first_build) && !self.unknown_extensions.iter().any(|name| name == extension)
    }
}
