//! Keeps keys out of swap, core files, children and debuggers.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{fmt, io};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use zeroize::Zeroize;

/// Bars other processes of this user from this one's memory, and writes no core file.
pub fn harden() -> io::Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let maximum = process::getrlimit(Resource::Core).maximum;
    Ok(process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum })?)
}

/// Has large blocks go back to the kernel when they are freed. Left alone, glibc keeps ever larger ones
/// for each thread, and a few long replies would stay in the daemon's memory many times over.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set two of the allocator's thresholds, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Asks for large pages under `area`, which spares thousands of faults when it is first written.
pub fn prefer_large_pages<T>(area: &mut [T]) {
    let (page, start) = (rustix::param::page_size(), area.as_mut_ptr().cast::<u8>());
    let skipped = start.align_offset(page);
    let length = size_of_val(area).saturating_sub(skipped) / page * page;
    // SAFETY: the range lies within `area`, and this advice changes no contents.
    let _ =
        unsafe { mm::madvise(start.wrapping_add(skipped).cast(), length, Advice::LinuxHugepage) };
}

/// `N` bytes on pages of their own, pinned in memory and wiped when dropped.
pub struct Locked<const N: usize> {
    bytes: NonNull<[u8; N]>,
}

// SAFETY: the mapping belongs to this value alone, as a `Box`'s contents do.
unsafe impl<const N: usize> Send for Locked<N> {}
// SAFETY: a shared reference gives only shared access to plain bytes.
unsafe impl<const N: usize> Sync for Locked<N> {}

impl<const N: usize> Locked<N> {
    pub fn zeroed() -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
        let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), N, access, MapFlags::PRIVATE) };
        let Some(pages) = mapped.ok().and_then(NonNull::new) else {
            handle_alloc_error(Layout::new::<[u8; N]>())
        };
        // SAFETY: the range is the mapping just made, and none of these changes its contents here.
        unsafe {
            let _ = mm::madvise(pages.as_ptr(), N, Advice::LinuxDontDump);
            let _ = mm::madvise(pages.as_ptr(), N, Advice::LinuxWipeOnFork);
            // Where `RLIMIT_MEMLOCK` is used up, the bytes may reach swap.
            let _ = mm::mlock(pages.as_ptr(), N);
        }
        Self { bytes: pages.cast() }
    }

    /// `None` unless `bytes` has the length `N`.
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        (bytes.len() == N).then(|| {
            let mut locked = Self::zeroed();
            locked.copy_from_slice(bytes);
            locked
        })
    }
}

impl<const N: usize> Deref for Locked<N> {
    type Target = [u8; N];

    fn deref(&self) -> &[u8; N] {
        // SAFETY: the mapping is initialised and lives as long as `self`.
        unsafe { self.bytes.as_ref() }
    }
}

impl<const N: usize> DerefMut for Locked<N> {
    fn deref_mut(&mut self) -> &mut [u8; N] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { self.bytes.as_mut() }
    }
}

impl<const N: usize> Clone for Locked<N> {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed();
        copy.copy_from_slice(&**self);
        copy
    }
}

impl<const N: usize> fmt::Debug for Locked<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Locked(hidden)")
    }
}

impl<const N: usize> Drop for Locked<N> {
    fn drop(&mut self) {
        self.deref_mut().zeroize();
        // SAFETY: this is the mapping that `zeroed` made, and no reference to it outlives `self`.
        let _ = unsafe { mm::munmap(self.bytes.as_ptr().cast(), N) };
    }
}
