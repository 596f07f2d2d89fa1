//! Makes every process of a tree not dumpable, which bars the user's other processes from its
//! environment and its memory.
//!
//! Only a process itself can ask for that, and each exec undoes it. So the keeper traces the tree, and
//! has each new program make that request before its own first system call. This needs no privilege
//! and changes none of the program's memory, so it also works for static programs. A user namespace
//! would not do, since every process of its owner has all capabilities in it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use libc::{c_int, c_long, pid_t};

use super::registers::Registers;

/// These trace their children or set up user namespaces, and can do neither while traced and not
/// dumpable. Each name also stands for itself with a suffix after `-`.
const LEFT_ALONE: [&str; 20] = [
    "brave",
    "buildah",
    "bwrap",
    "chrome",
    "chromium",
    "dlv",
    "electron",
    "firefox",
    "flatpak",
    "gdb",
    "gdbserver",
    "headless_shell",
    "lldb",
    "ltrace",
    "msedge",
    "podman",
    "rootlesskit",
    "snap",
    "strace",
    "unshare",
];
/// How `PTRACE_O_TRACESYSGOOD` marks a stop at a system call.
const AT_CALL: c_int = libc::SIGTRAP | 0x80;
const EVENT_STOP: c_int = 128;
const WORD: u64 = 8;

/// How far a new program has come. `stack` is where its arguments begin.
enum Stage {
    InExec {
        stack: u64,
    },
    BeforeFirstCall {
        stack: u64,
    },
    /// It makes our call. These registers make its own.
    InOurCall(Box<Registers>),
}

#[derive(Default)]
pub struct Tracer(HashMap<pid_t, Stage>);

/// For the requests whose data is a number. One fails if its process has been killed meanwhile.
fn request(what: c_long, pid: pid_t, data: c_int) -> bool {
    // SAFETY: no request that is made here takes an address in this process.
    unsafe { libc::syscall(libc::SYS_ptrace, what, c_long::from(pid), 0usize, data as usize) == 0 }
}

impl Tracer {
    /// Traces `pid` and all that it starts. False where the system allows no tracing.
    pub fn follow(pid: pid_t) -> bool {
        let options = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE;
        request(libc::PTRACE_SEIZE.into(), pid, options)
    }

    pub fn forget(&mut self, pid: pid_t) {
        self.0.remove(&pid);
    }

    /// Lets a stopped process go on as it would have without us. `status` is as `wait` gives it.
    pub fn resume(&mut self, pid: pid_t, status: c_int) {
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        let stays = match (event, signal) {
            (libc::PTRACE_EVENT_EXEC, _) => self.at_exec(pid),
            (0, AT_CALL) => self.at_call(pid),
            (EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
                request(libc::PTRACE_LISTEN.into(), pid, 0);
                return;
            }
            _ => true,
        };
        let how = match (stays, self.0.contains_key(&pid)) {
            (false, _) => libc::PTRACE_DETACH,
            (true, true) => libc::PTRACE_SYSCALL,
            (true, false) => libc::PTRACE_CONT,
        };
        request(how.into(), pid, if event == 0 && signal != AT_CALL { signal } else { 0 });
    }

    /// Whether it stays traced.
    fn at_exec(&mut self, pid: pid_t) -> bool {
        self.forget(pid);
        if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| is_left_alone(&it)) {
            return false;
        }
        if let Some(registers) = Registers::of(pid) {
            self.0.insert(pid, Stage::InExec { stack: registers.stack() });
        }
        true
    }

    /// Whether it stays traced.
    fn at_call(&mut self, pid: pid_t) -> bool {
        match self.0.remove(&pid) {
            Some(Stage::InExec { stack }) => {
                self.0.insert(pid, Stage::BeforeFirstCall { stack });
            }
            Some(Stage::BeforeFirstCall { stack }) => {
                let Some(own) = Registers::of(pid) else { return true };
                // A traced program gains no rights at its exec, so it does that again, untraced.
                if gains_rights(pid)
                    && let Ok(arguments) = exec_arguments(pid, stack)
                {
                    own.call_instead(pid, libc::SYS_execve, arguments);
                    return false;
                }
                own.call_instead(pid, libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, 0, 0]);
                self.0.insert(pid, Stage::InOurCall(Box::new(own)));
            }
            Some(Stage::InOurCall(own)) => own.call_again(pid),
            None => {}
        }
        true
    }
}

fn is_left_alone(program: &Path) -> bool {
    let name = program.file_name().and_then(|name| name.to_str()?.split('-').next());
    name.is_some_and(|name| LEFT_ALONE.contains(&name))
}

fn gains_rights(pid: pid_t) -> bool {
    let program = format!("/proc/{pid}/exe");
    fs::metadata(&program).is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || rustix::fs::getxattr(program.as_str(), "security.capability", &mut [0u8; 64]).is_ok()
}

/// The addresses of the path, the arguments and the environment that a new program was started with.
fn exec_arguments(pid: pid_t, stack: u64) -> io::Result<[u64; 3]> {
    let mut count = [0; WORD as usize];
    File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut count, stack)?;
    let vector = fs::read(format!("/proc/{pid}/auxv"))?;
    let words: Vec<_> = vector.as_chunks::<8>().0.iter().copied().map(u64::from_ne_bytes).collect();
    let path = words.as_chunks::<2>().0.iter().find(|[key, _]| *key == libc::AT_EXECFN);
    let [_, path] = path.ok_or(io::ErrorKind::NotFound)?;
    let skipped = u64::from_ne_bytes(count).wrapping_add(2).wrapping_mul(WORD);
    Ok([*path, stack.wrapping_add(WORD), stack.wrapping_add(skipped)])
}
