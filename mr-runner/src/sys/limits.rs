//! The process's resource limits, from the hardware, cgroups and `setrlimit`, and the allocator's.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Whether the run owns the allocator. In a host program, it belongs to the host.
static IS_ALLOCATOR_CONFIGURED: AtomicBool = AtomicBool::new(false);

/// Returns the maximum number of open file descriptors (`ulimit -n`).
pub(crate) fn get_open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit on open file descriptors towards the hard limit, for the whole process.
pub(crate) fn raise_open_file_limit() {
    /// Child processes inherit the limit, and some close every descriptor below it.
    const MAX_LIMIT: u64 = 1 << 16;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let target = maximum.unwrap_or(u64::MAX).min(MAX_LIMIT);
    if get_open_file_limit() < target {
        // If the system refuses, tasks stay within the current limit.
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(target), maximum });
    }
}

/// Returns the maximum resident bytes: the physical memory, or the cgroup's limit if it is lower.
pub(crate) fn get_resident_memory_limit() -> u64 {
    let cgroup_limit = find_cgroup_limit(&read_proc_file("cgroup"), &read_proc_file("mountinfo"));
    get_physical_memory().min(cgroup_limit.unwrap_or(u64::MAX))
}

/// Returns the bytes that can still be mapped under `ulimit -v` and `ulimit -d`, if either is set.
pub(crate) fn get_free_address_space() -> Option<u64> {
    let get_free_bytes = |(resource, status_key): (Resource, &str)| {
        let limit = getrlimit(resource).current?;
        let status = read_proc_file("status");
        let value = status.lines().find_map(|line| line.strip_prefix(status_key));
        let used_kib = value.and_then(|value| value.trim_suffix("kB").trim().parse::<u64>().ok());
        Some(limit.saturating_sub(used_kib.unwrap_or(0) << 10))
    };
    let limits = [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")];
    limits.into_iter().filter_map(get_free_bytes).min()
}

/// Limits the freed memory that the allocator retains to `max_retained_bytes` per arena, for the
/// whole process. By default, glibc adapts that limit gradually, up to 64 MiB.
pub(crate) fn configure_allocator(_max_retained_bytes: u64) {
    IS_ALLOCATOR_CONFIGURED.store(true, Ordering::Relaxed);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        /// The address space that glibc reserves for each arena.
        const ARENA_BYTES: u64 = 64 << 20;
        let set_parameter = |parameter, value: u64| {
            // SAFETY: these parameters only affect when memory is mapped and unmapped.
            unsafe { libc::mallopt(parameter, value.try_into().unwrap_or(libc::c_int::MAX)) }
        };
        let max_retained_bytes = _max_retained_bytes.min(ARENA_BYTES);
        set_parameter(libc::M_MMAP_THRESHOLD, max_retained_bytes / 2);
        set_parameter(libc::M_TRIM_THRESHOLD, max_retained_bytes);
        set_parameter(libc::M_TOP_PAD, max_retained_bytes / 4);
        // By default each thread gets an arena. Limit them to an eighth of the address space.
        if let Some(limit) = getrlimit(Resource::As).current {
            set_parameter(libc::M_ARENA_MAX, (limit / 8 / ARENA_BYTES).max(1));
        }
    }
}

/// Returns the allocator's free pages to the kernel, if [`configure_allocator`] was called.
pub(crate) fn trim_allocator() {
    if IS_ALLOCATOR_CONFIGURED.load(Ordering::Relaxed) {
        // SAFETY: `malloc_trim` is thread-safe, and releases only free memory.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let _ = unsafe { libc::malloc_trim(0) };
    }
}

/// Returns a file of `/proc/self`, or an empty string on a system without it.
fn read_proc_file(name: &str) -> String {
    String::from_utf8_lossy_owned(fs::read(Path::new("/proc/self").join(name)).unwrap_or_default())
}

#[cfg(target_os = "linux")]
#[allow(clippy::useless_conversion, reason = "the fields' widths differ between targets")]
fn get_physical_memory() -> u64 {
    let info = rustix::system::sysinfo();
    u64::from(info.totalram).saturating_mul(info.mem_unit.into())
}

/// Other systems are assumed to have 4 GiB.
#[cfg(not(target_os = "linux"))]
fn get_physical_memory() -> u64 {
    4 << 30
}

/// Returns the lowest memory limit of the process's cgroup and its ancestors. `memberships` is the
/// text of `/proc/self/cgroup`, and `mounts` that of `/proc/self/mountinfo`.
fn find_cgroup_limit(memberships: &str, mounts: &str) -> Option<u64> {
    mounts.lines().filter_map(|mount| find_limit_in_mount(memberships, mount)).min()
}

fn find_limit_in_mount(memberships: &str, mount: &str) -> Option<u64> {
    let contains = |list: &str, name: &str| list.split(',').any(|item| item == name);
    let (mount_fields, filesystem) = mount.split_once(" - ")?;
    let (controller, files): (_, &[_]) = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", &["memory.max", "memory.high"]),
        ["cgroup", _, options] if contains(options, "memory") => {
            ("memory", &["memory.limit_in_bytes"])
        }
        _ => return None,
    };
    let cgroup = memberships.lines().find_map(|line| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
        contains(controllers, controller).then_some(Path::new(cgroup))
    })?;
    // In a container, the mount exposes only the subtree at `root`.
    let mut fields = mount_fields.split(' ').skip(3);
    let (root, mount_point) = (fields.next()?, Path::new(fields.next()?));
    let cgroups = cgroup.strip_prefix(root).ok()?.ancestors();
    cgroups
        .flat_map(|cgroup| files.iter().map(move |file| mount_point.join(cgroup).join(file)))
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_limit(
        memberships: &str,
        root: &str,
        filesystem: &str,
        files: &[(&str, &str)],
    ) -> Option<u64> {
        let directory = tempfile::tempdir().unwrap();
        let mount_point = directory.path();
        fs::create_dir_all(mount_point.join("a/b")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(mount_point.join(name), text).unwrap());
        let mount =
            format!("30 20 0:26 {root} {} rw shared:4 - {filesystem}", mount_point.display());
        find_cgroup_limit(memberships, &mount)
    }

    #[test]
    fn cgroup_v2_inherits_the_limit_of_an_ancestor() {
        let files = [("a/memory.max", "500\n"), ("a/b/memory.max", "max\n")];
        assert_eq!(find_limit("0::/a/b\n", "/", "cgroup2 cgroup2 rw", &files), Some(500));
        assert_eq!(find_limit("0::/a/b\n", "/", "cgroup2 cgroup2 rw", &files[1..]), None);
    }

    #[test]
    fn cgroup_v1_paths_are_relative_to_the_mount_root() {
        let files = [("memory.limit_in_bytes", "900\n"), ("a/memory.limit_in_bytes", "700\n")];
        let cgroups = "5:cpu,cpuacct:/x\n4:memory:/docker/1/a\n0::/\n";
        assert_eq!(find_limit(cgroups, "/docker/1", "cgroup cgroup rw,memory", &files), Some(700));
        assert_eq!(find_limit(cgroups, "/docker/1", "cgroup cgroup rw,cpu", &files), None);
    }
}
