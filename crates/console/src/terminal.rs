//! The terminal console: a full screen where the terminal can show one, and plain lines elsewhere.

mod app;
mod deck;
mod draw;
mod errand;
mod form;
mod input;
mod keys;
mod lines;
mod list;
mod look;
mod screen;
mod tabs;
mod wrap;

use std::io;
use std::time::{Duration, Instant};

use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_os::interrupt;
use sealpoint_wire::owner::{Activity, Connection};

pub use lines::{Leave, Lines};
pub use screen::is_possible as has_full_screen;

/// How often a console asks the daemon for news.
const REFRESH: Duration = Duration::from_millis(100);

/// Gets the vault's key for another unlock. A console can't open the vault file itself.
pub trait Keyholder {
    /// False where the passphrase comes from a file.
    fn needs_typing(&self) -> bool;
    fn key(&self, typed: Option<&Passphrase>) -> Result<DataKey, String>;
}

/// Runs until the owner leaves or a signal comes. `daemon` must have been made a console.
pub fn full_screen(
    daemon: &mut Connection,
    keyholder: &dyn Keyholder,
    earlier: Vec<Activity>,
) -> io::Result<()> {
    interrupt::catch();
    let mut screen = screen::Screen::take()?;
    let mut app = app::App::new(daemon, keyholder);
    app.list(earlier);
    while !app.leaving && !interrupt::happened() {
        if app.refresh()? {
            screen.ring()?;
        }
        screen.show(|page| draw::all(&mut app, page))?;
        app.deck.drawn(Instant::now());

        let began = Instant::now();
        let Some(first) = screen.key(REFRESH)? else {
            // Not the clock's time: this process may have stood still since it last looked.
            app.quiet(began + REFRESH)?;
            continue;
        };
        app.press(first, true)?;
        while !app.leaving
            && began.elapsed() < REFRESH
            && let Some(next) = screen.key(Duration::ZERO)?
        {
            app.press(next, false)?;
        }
    }
    Ok(())
}
