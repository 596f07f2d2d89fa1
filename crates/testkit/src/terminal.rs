//! A pseudo-terminal with a command on it, for tests that type as a person does.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::process::Process;
use crate::run::Running;
use crate::wait::{TIMEOUT, until};

/// Made by `Run::in_terminal`. Dropping it kills the command.
pub struct Terminal {
    command: Running,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: Option<std::thread::JoinHandle<()>>,
    /// How much of the screen `expect` has passed.
    seen: usize,
}

impl Terminal {
    pub(crate) fn open(start: impl FnOnce(File) -> Running) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let size = Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&keyboard, size).unwrap();
        let command = start(ioctl_tiocgptpeer(&keyboard, flags).unwrap().into());
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { command, keyboard, screen, reader: Some(reader), seen: 0 }
    }

    pub fn process(&self) -> Process {
        self.command.process()
    }

    /// Everything printed so far, with its escape sequences.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `text`, in any case, to appear after what was expected before.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let start = Instant::now();
        loop {
            let ended = self.reader.as_ref().is_none_or(|reader| reader.is_finished());
            let found = (self.screen.lock().unwrap()[self.seen..].windows(text.len()))
                .position(|shown| shown.eq_ignore_ascii_case(text.as_bytes()));
            if let Some(place) = found {
                self.seen += place + text.len();
                return self;
            }
            assert!(!ended && start.elapsed() < TIMEOUT, "no {text:?} in:\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for a hidden prompt that holds `prompt`, and enters `text`.
    #[track_caller]
    pub fn enter_hidden(&mut self, prompt: &str, text: &str) -> &mut Self {
        self.expect(prompt);
        until("the terminal to stop echoing", || !self.echoes());
        self.press(text).press("\n")
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keyboard).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    /// Waits for the command to exit and for the last of its output. `None` if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        let code = self.command.wait().code;
        if let Some(reader) = self.reader.take() {
            until("the terminal to close", || reader.is_finished());
        }
        code
    }
}
