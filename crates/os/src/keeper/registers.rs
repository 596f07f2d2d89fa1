//! The registers of a traced process that has stopped, on x86-64 and 64-bit Arm.

use libc::{c_long, pid_t};

/// The kernel's names for the general registers, and for Arm's number of the call under way.
const GENERAL: usize = 1;
const ARM_CALL: usize = 0x404;

/// Places in `struct user_regs_struct`, in words.
struct Layout {
    words: usize,
    stack: usize,
    counter: usize,
    /// Where a call's number is once it has begun, and where its instruction takes it from.
    begun: usize,
    number: usize,
    arguments: [usize; 3],
    instruction_bytes: u64,
}

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const IS_KNOWN: bool = IS_ARM || cfg!(target_arch = "x86_64");
const LAYOUT: Layout = if IS_ARM {
    Layout {
        words: 34,
        stack: 31,
        counter: 32,
        begun: 8,
        number: 8,
        arguments: [0, 1, 2],
        instruction_bytes: 4,
    }
} else {
    Layout {
        words: 27,
        stack: 19,
        counter: 16,
        begun: 15,
        number: 10,
        arguments: [14, 13, 12],
        instruction_bytes: 2,
    }
};

pub struct Registers([u64; LAYOUT.words]);

/// Reads or writes one set of registers. False unless it has just the size of `values`.
fn transfer<T: Copy>(how: c_long, pid: pid_t, set: usize, values: &mut [T]) -> bool {
    let size = size_of_val(values);
    let mut area = libc::iovec { iov_base: values.as_mut_ptr().cast(), iov_len: size };
    // SAFETY: the kernel touches at most `size` bytes of `values`, which are plain numbers.
    let status =
        unsafe { libc::syscall(libc::SYS_ptrace, how, c_long::from(pid), set, &raw mut area) };
    status == 0 && area.iov_len == size
}

impl Registers {
    /// `None` for a 32-bit program, and on other processors.
    pub fn of(pid: pid_t) -> Option<Self> {
        let mut words = [0; LAYOUT.words];
        let is_read = IS_KNOWN && transfer(libc::PTRACE_GETREGSET.into(), pid, GENERAL, &mut words);
        is_read.then_some(Self(words))
    }

    pub fn stack(&self) -> u64 {
        self.get(LAYOUT.stack)
    }

    /// For a process that has stopped at the start of a system call.
    pub fn call_instead(&self, pid: pid_t, number: c_long, arguments: [u64; 3]) {
        let changes = LAYOUT.arguments.into_iter().zip(arguments);
        self.write(pid, changes.chain([(LAYOUT.begun, number as u64)]));
        if IS_ARM {
            transfer(libc::PTRACE_SETREGSET.into(), pid, ARM_CALL, &mut [number as libc::c_int]);
        }
    }

    /// Has the process make the call at whose start these registers were read.
    pub fn call_again(&self, pid: pid_t) {
        let instruction = self.get(LAYOUT.counter).wrapping_sub(LAYOUT.instruction_bytes);
        self.write(pid, [(LAYOUT.counter, instruction), (LAYOUT.number, self.get(LAYOUT.begun))]);
    }

    fn get(&self, place: usize) -> u64 {
        self.0.get(place).copied().unwrap_or_default()
    }

    fn write(&self, pid: pid_t, changes: impl IntoIterator<Item = (usize, u64)>) {
        let mut words = self.0;
        for (place, value) in changes {
            if let Some(word) = words.get_mut(place) {
                *word = value;
            }
        }
        transfer(libc::PTRACE_SETREGSET.into(), pid, GENERAL, &mut words);
    }
}
