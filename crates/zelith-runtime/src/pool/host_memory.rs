//! How much of the host's memory Linux can still give this process.

use std::{fs, path::Path};

/// The least of what the system and the process's control groups allow without swapping, on the
/// system at `root`.
pub(super) fn available(root: &Path) -> Option<u64> {
    let table = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let system = number_after(&table, "MemAvailable:")?.saturating_mul(1024);
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let hierarchy = root.join("sys/fs/cgroup");
    let rooms = Path::new(own).ancestors().filter_map(|group| room_in(&hierarchy.join(group)));
    Some(rooms.fold(system, u64::min))
}

/// As much as it can give by swapping too.
pub fn host_memory_with_swap(root: &Path) -> Option<u64> {
    let table = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    Some(available(root)?.saturating_add(number_after(&table, "SwapFree:")?.saturating_mul(1024)))
}

/// What a control group of version 2 leaves, or `None` if it sets no limit.
fn room_in(group: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(group.join(name)).ok();
    let limit: u64 = read("memory.max")?.trim().parse().ok()?;
    let used: u64 = read("memory.current")?.trim().parse().ok()?;
    // The kernel drops cached files before it kills.
    let details = read("memory.stat")?;
    let cached =
        number_after(&details, "active_file ")? + number_after(&details, "inactive_file ")?;
    Some(limit.saturating_sub(used.saturating_sub(cached)))
}

fn number_after(table: &str, key: &str) -> Option<u64> {
    let rest = table.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn the_tightest_control_group_decides_and_its_cached_files_count_as_free() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        assert_eq!(super::available(root.path()), None);
        write("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:   10 kB\nSwapFree: 70 kB\n");
        assert_eq!(super::available(root.path()), Some(10_240));

        write("proc/self/cgroup", "0::/outer/inner\n");
        write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
        write("sys/fs/cgroup/outer/memory.max", "8000\n");
        write("sys/fs/cgroup/outer/memory.current", "7000\n");
        write(
            "sys/fs/cgroup/outer/memory.stat",
            "anon 4000\ninactive_file 2000\nactive_file 500\n",
        );
        assert_eq!(super::available(root.path()), Some(3500));
        assert_eq!(super::host_memory_with_swap(root.path()), Some(3500 + 70 * 1024));
    }
}
