//! How much of the host's memory Linux can still give this process.

use std::{fs, path::Path};

/// The least of what the system and the process's control groups allow without swapping, on the
/// system at `root`.
pub(super) fn available(root: &Path) -> Option<u64> {
    least(root, "MemAvailable:", room_in)
}

/// As much as it can give by swapping too.
pub fn host_memory_with_swap(root: &Path) -> Option<u64> {
    Some(available(root)?.saturating_add(least(root, "SwapFree:", swap_room_in)?))
}

/// The least of the system's figure under `key`, and the `room` in each of the process's groups.
fn least(root: &Path, key: &str, room: fn(&Path) -> Option<u64>) -> Option<u64> {
    let table = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let system = number_after(&table, key)?.saturating_mul(1024);
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let hierarchy = root.join("sys/fs/cgroup");
    let rooms = Path::new(own).ancestors().filter_map(|group| room(&hierarchy.join(group)));
    Some(rooms.fold(system, u64::min))
}

/// What a control group of version 2 leaves, or `None` if it sets no limit.
fn room_in(group: &Path) -> Option<u64> {
    let (limit, used) = (number_in(group, "memory.max")?, number_in(group, "memory.current")?);
    // The kernel drops cached files before it kills.
    let details = fs::read_to_string(group.join("memory.stat")).ok()?;
    let cached =
        number_after(&details, "active_file ")? + number_after(&details, "inactive_file ")?;
    Some(limit.saturating_sub(used.saturating_sub(cached)))
}

fn swap_room_in(group: &Path) -> Option<u64> {
    Some(
        number_in(group, "memory.swap.max")?
            .saturating_sub(number_in(group, "memory.swap.current")?),
    )
}

fn number_in(group: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()
}

fn number_after(table: &str, key: &str) -> Option<u64> {
    let rest = table.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(all(test, unix))]
mod tests {
    use zelith_rigs::FakeLinux;

    #[test]
    fn the_tightest_control_group_decides_and_its_cached_files_count_as_free() {
        let system = FakeLinux::default();
        let root = system.root();
        assert_eq!(super::available(root), None);
        system.write("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:   10 kB\nSwapFree: 70 kB");
        assert_eq!(super::available(root), Some(10_240));

        system.write("proc/self/cgroup", "0::/outer/inner");
        system.write("sys/fs/cgroup/outer/inner/memory.max", "max");
        system.write("sys/fs/cgroup/outer/memory.max", "8000");
        system.write("sys/fs/cgroup/outer/memory.current", "7000");
        system.write(
            "sys/fs/cgroup/outer/memory.stat",
            "anon 4000\ninactive_file 2000\nactive_file 500",
        );
        assert_eq!(super::available(root), Some(3500));
        assert_eq!(super::host_memory_with_swap(root), Some(3500 + 70 * 1024));
        system.write("sys/fs/cgroup/outer/memory.swap.max", "300");
        system.write("sys/fs/cgroup/outer/memory.swap.current", "100");
        assert_eq!(super::host_memory_with_swap(root), Some(3700));
    }
}
