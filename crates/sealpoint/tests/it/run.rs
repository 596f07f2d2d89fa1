//! `sp run`: unmodified tools behind the proxy.

mod aws;
mod clients;
mod encoded;
mod fence;
pub mod git;
mod hosts;
mod placeholders;
mod process;
mod push;
mod squid;
mod strangers;
mod streams;
mod tools;
mod verbatim;

use std::io::{PipeWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Home, Process, Running, SECRET, TIMEOUT, eventually, until, with_tools};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A shell under `sp run`, which is given one command at a time and so outlives locks.
struct Shell {
    run: Running,
    input: PipeWriter,
    folder: PathBuf,
    commands: usize,
    port: u16,
    login: String,
}

impl Shell {
    fn start(home: &Home, flags: &[&str]) -> Self {
        let folder = home.scratch("work");
        std::fs::create_dir_all(&folder).unwrap();
        let (commands, input) = std::io::pipe().unwrap();
        let run = with_tools(home.sp(&["run"]).args(flags).args(&["--", "sh"]))
            .env("HOME", &folder)
            .env("TMPDIR", &folder)
            .env("CLIENTS", repository("tests/clients"))
            .env("CONDA", repository("target/tools/conda"))
            .current_dir(&folder)
            .spawn_on(commands, std::process::Stdio::null());
        let mut shell = Self { run, input, folder, commands: 0, port: 0, login: String::new() };
        let url = shell.ok("PATH=$CONDA/bin:$PATH; printf %s $HTTPS_PROXY");
        let (login, place) = url.strip_prefix("http://").unwrap().split_once('@').unwrap();
        shell.port = place.rsplit(':').next().unwrap().parse().unwrap();
        shell.login = STANDARD.encode(login);
        shell
    }

    fn proxy(&self) -> Process {
        self.run.process()
    }

    fn begin(&mut self, command: &str) {
        self.commands += 1;
        let n = self.commands;
        writeln!(self.input, "{{ {command}\n}} </dev/null >out.{n} 2>&1; echo $? >status.{n}")
            .unwrap();
    }

    fn file(&self, kind: &str) -> String {
        let bytes = std::fs::read(self.folder.join(format!("{kind}.{}", self.commands)));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        until(text, || self.file("out").contains(text));
    }

    /// The last command's status and output, which never holds the secret.
    #[track_caller]
    fn finish(&self) -> (i32, String) {
        let status = eventually("the command's end", || {
            assert!(self.proxy().is_alive(), "{}", self.run.stderr());
            self.file("status").strip_suffix('\n')?.parse().ok()
        });
        let said = self.file("out");
        assert!(!said.contains(SECRET), "{said}");
        (status, said)
    }

    #[track_caller]
    fn succeeded(&self) -> String {
        let (status, said) = self.finish();
        assert_eq!(status, 0, "{said}");
        said
    }

    #[track_caller]
    fn failed(&self, reason: &str) {
        let (status, said) = self.finish();
        assert!(status != 0 && said.contains(reason), "no {reason:?}, status {status}: {said}");
    }

    #[track_caller]
    fn ok(&mut self, command: &str) -> String {
        self.begin(command);
        self.succeeded()
    }

    #[track_caller]
    fn fails(&mut self, command: &str, reason: &str) {
        self.begin(command);
        self.failed(reason);
    }

    /// Waits for a tool's connection to the proxy, accepted or in the backlog.
    #[track_caller]
    fn await_connection(&self) {
        let local = format!("0100007F:{:04X}", self.port);
        until("a connection to the proxy", || {
            std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
                let fields: Vec<_> = line.split_whitespace().collect();
                fields[1] == local && fields[3] == "01"
            })
        });
    }

    /// A connection to the proxy, for tests that decide when each byte is written.
    fn connect(&self) -> Wire {
        Wire::new(TcpStream::connect(("127.0.0.1", self.port)).unwrap())
    }

    /// A request's head. Each of `headers` ends in CRLF.
    fn head(&self, method: &str, target: &str, headers: &str) -> String {
        let login = &self.login;
        format!("{method} {target} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n{headers}\r\n")
    }
}

struct Wire(TcpStream);

impl Wire {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    fn chunk(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.send([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    /// Reads up to and with `end`.
    #[track_caller]
    fn through(&mut self, end: &str) -> String {
        let (mut seen, mut byte) = (Vec::new(), [0]);
        while !seen.ends_with(end.as_bytes()) {
            let read = self.0.read_exact(&mut byte);
            assert!(read.is_ok(), "no {end:?} in {:?}: {read:?}", String::from_utf8_lossy(&seen));
            seen.extend(byte);
        }
        String::from_utf8_lossy(&seen).into_owned()
    }

    /// Reads exactly these bytes.
    #[track_caller]
    fn expect(&mut self, wanted: &[u8]) -> &mut Self {
        let (mut seen, mut byte) = (Vec::new(), [0]);
        while seen.len() < wanted.len() && wanted.starts_with(&seen) {
            self.0.read_exact(&mut byte).unwrap();
            seen.extend(byte);
        }
        assert_eq!(seen.escape_ascii().to_string(), wanted.escape_ascii().to_string());
        self
    }

    /// Reads until the other end hangs up.
    #[track_caller]
    fn rest(&mut self) -> String {
        let mut seen = Vec::new();
        if let Err(why) = self.0.read_to_end(&mut seen) {
            assert_eq!(why.kind(), std::io::ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&seen).into_owned()
    }
}

/// A server that the test itself speaks for.
struct Target(TcpListener);

impl Target {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn place(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    fn url(&self) -> String {
        format!("http://{}", self.place())
    }

    #[track_caller]
    fn accept(&self) -> Wire {
        Wire::new(eventually("a connection to the target", || self.0.accept().ok()).0)
    }

    /// An open vault with a bearer action on this target.
    fn home(&self) -> Home {
        let home = Home::initialized();
        home.configure("session-approval", "off");
        home.set_secret("token", SECRET);
        let add = home.owner(&["action", "add", "http", "api", "--secret", "token"]);
        add.args(&["--timeout", "80s", "--url", &self.url()]).ok();
        home.unlock();
        home
    }
}

fn bearer() -> String {
    format!("Bearer {SECRET}")
}

/// Has a tool try `command` while locked: plainly, with `sp run` frozen across the unlock, and with the
/// daemon frozen until the unlock is under way. Each try must fail, and be one call.
#[track_caller]
fn assert_fenced(home: &Home, shell: &mut Shell, command: &str) {
    home.lock();
    shell.fails(command, "locked");

    shell.proxy().freeze();
    shell.begin(command);
    shell.await_connection();
    home.unlock();
    shell.proxy().thaw();
    shell.failed("locked");

    home.lock();
    let daemon = home.daemon();
    daemon.freeze();
    shell.begin(command);
    shell.await_connection();
    let mut unlock = home.owner(&["unlock"]).spawn();
    daemon.thaw();
    unlock.wait().exits(0);
    shell.failed("locked");

    let refusals = eventually("three refusals in the journal", || {
        let rows = home.journal("activity");
        Some(rows.iter().filter(|row| row.to_string().contains("vault_locked")).count())
            .filter(|count| *count >= 3)
    });
    assert_eq!(refusals, 3, "the tool tried again by itself");
}
