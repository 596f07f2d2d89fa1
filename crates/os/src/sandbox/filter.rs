//! Takes away what namespaces leave: capabilities, typing into terminals, the kernel's key rings, and
//! sockets that no network namespace holds.
//!
//! The filter is written out because seccompiler can't refuse a range of call numbers, so each rule
//! would need a second one for x32.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use super::{checked, context};

/// `AUDIT_ARCH_*` of the only system-call convention that is let through.
const CONVENTION: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else {
    None
};
/// From here on, numbers belong to x32, which has its own `ioctl`.
const FOREIGN_CALLS: u32 = 0x4000_0000;

pub fn restrict() -> io::Result<()> {
    // Without these, root would get every capability back at its next exec.
    let no_root = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    context("dropping root", thread::set_capabilities_secure_bits(no_root))?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    context("dropping capabilities", thread::set_capabilities(None, sets))?;
    thread::set_no_new_privs(true)?;
    context("filtering system calls", filter())
}

fn filter() -> io::Result<()> {
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let unless_equal_skip = |value, count| step(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count);
    let refuse =
        |errno: libc::c_int| step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0);
    // Offsets in `struct seccomp_data`. The kernel ignores the upper half of these arguments.
    let (number, convention, argument) = (load(0), load(4), |index: u32| load(16 + 8 * index));

    let own = CONVENTION.ok_or_else(|| io::Error::other("this processor is not supported"))?;
    let mut program =
        vec![convention, step(BPF_JMP | BPF_JEQ | BPF_K, own, 1, 0), refuse(libc::ENOSYS)];
    let unless_foreign_skip = step(BPF_JMP | BPF_JGE | BPF_K, FOREIGN_CALLS, 0, 1);
    program.extend([number, unless_foreign_skip, refuse(libc::ENOSYS)]);
    // io_uring would open sockets without passing this filter.
    for call in
        [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_io_uring_setup]
    {
        program.extend([unless_equal_skip(call as u32, 1), refuse(libc::ENOSYS)]);
    }
    let uses = [
        (libc::SYS_ioctl, 1, libc::TIOCSTI as u32),
        (libc::SYS_ioctl, 1, libc::TIOCLINUX as u32),
        // These sockets reach a virtual machine's host from any network namespace.
        (libc::SYS_socket, 0, libc::AF_VSOCK as u32),
    ];
    for (call, index, value) in uses {
        program.extend([
            number,
            unless_equal_skip(call as u32, 3),
            argument(index),
            unless_equal_skip(value, 1),
            refuse(libc::EPERM),
        ]);
    }
    program.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0));

    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let mode = libc::SECCOMP_MODE_FILTER;
    // SAFETY: the program outlives the call, which copies it.
    checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }.into()).map(drop)
}
