//! A command in a real tmux, on a server of its own, for tests that look at a full screen.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::process::Process;
use crate::run::{Run, Running};
use crate::tools::with_tools;
use crate::wait::{TIMEOUT, eventually, until};

/// Stands in for the owner's shell: it outlives the command, and shows how that left the terminal.
const PANE: &str = r#"sh -c 'echo $$ >pid; exec "$@"' sh "$@"
code=$?; stty -a | grep -ow -e '-\?echo' -e '-\?icrnl'; echo "exited with $code"; exec cat"#;

/// One window of 80 by 24. Dropping it kills the server, which hangs up on the command.
pub struct Tmux {
    server: Running,
    folder: TempDir,
}

impl Tmux {
    pub fn start(command: Run) -> Self {
        let folder = tempfile::Builder::new().prefix("sp-tmux-").tempdir().unwrap();
        std::fs::write(folder.path().join("pane"), PANE).unwrap();
        // The server also dies with a test that is killed.
        let server = with_tools(Run::program("setpriv"))
            .args(&["--pdeathsig", "KILL", "tmux", "-D", "-f", "/dev/null", "-S", "socket"])
            .env("LANG", "C.UTF-8")
            .current_dir(folder.path())
            .spawn();
        let tmux = Self { server, folder };
        until("tmux to listen", || tmux.client(&["list-sessions"]).output().code == Some(0));
        let window = r#"exec tmux -N -S socket new-session -d -x 80 -y 24 sh pane "$@""#;
        with_tools(command).under_shell(window).current_dir(tmux.folder.path()).ok();
        tmux
    }

    fn client(&self, words: &[&str]) -> Run {
        let tmux = with_tools(Run::program("tmux")).args(&["-N", "-u", "-S", "socket"]);
        tmux.args(words).current_dir(self.folder.path())
    }

    /// The command.
    pub fn process(&self) -> Process {
        eventually("the command's pid", || {
            let pid = std::fs::read_to_string(self.folder.path().join("pid")).ok()?;
            Process::find(pid.trim().parse().ok()?)
        })
    }

    /// As when an SSH connection breaks.
    pub fn hang_up(&self) {
        self.server.process().kill();
    }

    pub fn screen(&self) -> String {
        self.client(&["capture-pane", "-p"]).ok().stdout
    }

    /// The screen with the escape sequences for its colours.
    pub fn styled_screen(&self) -> String {
        self.client(&["capture-pane", "-p", "-e"]).ok().stdout
    }

    /// One of tmux's own variables, such as `alternate_on`.
    pub fn variable(&self, name: &str) -> String {
        self.client(&["display-message", "-p", &format!("#{{{name}}}")]).ok().stdout.trim().into()
    }

    /// Waits until `text` is on the screen.
    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        self.wait(text, true)
    }

    #[track_caller]
    pub fn expect_no(&self, text: &str) -> &Self {
        self.wait(text, false)
    }

    #[track_caller]
    fn wait(&self, text: &str, present: bool) -> &Self {
        let start = Instant::now();
        loop {
            let screen = self.screen();
            if screen.contains(text) == present {
                return self;
            }
            assert!(start.elapsed() < TIMEOUT, "{text:?} present: {}, in:\n{screen}", !present);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Two keys, as far apart as in a typed word.
    pub fn press_with_gap(&self, first: &str, second: &str) -> &Self {
        let pause = [";", "run-shell", "-d", "0.22", ";"];
        self.client(&["send-keys", first]).args(&pause).args(&["send-keys", second]).ok();
        self
    }

    /// One key by its name in tmux, such as `y`, `Enter` or `C-l`.
    pub fn press(&self, key: &str) -> &Self {
        self.client(&["send-keys", key]).ok();
        self
    }

    /// Keys in one burst, as from a terminal that doesn't mark a paste.
    pub fn write(&self, text: &str) -> &Self {
        self.send(text, &["paste-buffer", "-d"])
    }

    /// A bracketed paste.
    pub fn paste(&self, text: &str) -> &Self {
        self.send(text, &["paste-buffer", "-d", "-p"])
    }

    fn send(&self, text: &str, how: &[&str]) -> &Self {
        std::fs::write(self.folder.path().join("buffer"), text).unwrap();
        self.client(&["load-buffer", "buffer", ";"]).args(how).ok();
        self
    }

    pub fn resize(&self, columns: u16, rows: u16) -> &Self {
        self.client(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]).ok();
        self
    }
}
