//! The owner's desktop: cards are announced there, and the vault locks when the owner leaves it.
//!
//! One thread does all D-Bus traffic, and no call, lock or start waits for it. What comes
//! from a bus can only take rights away or start a console, which asks for the passphrase.

mod away;
mod bus;
mod notice;
mod notifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use sealpoint_core::id::{CardId, Epoch};
use sealpoint_engine::Engine;
use sealpoint_os::process::say;
use tokio::runtime;
use tokio::sync::watch;

/// How long a stopping daemon lets the closing of its notifications be written, if it shows any.
const CLOSE_WAIT: Duration = Duration::from_millis(200);

/// The main thread's handle. It sends changes to the desktop's thread, so it never polls.
pub struct Desktop {
    /// The cards to announce.
    cards: watch::Sender<Vec<CardId>>,
    /// The open epoch, if `lock-when-away` is on.
    guarded: watch::Sender<Option<Epoch>>,
    setting: Arc<away::Setting>,
    showing: Arc<AtomicBool>,
}

impl Desktop {
    pub fn start(engine: &Arc<Engine>, home: &Path) -> Self {
        let desktop = Self {
            cards: watch::Sender::default(),
            guarded: watch::Sender::default(),
            setting: Arc::new(away::Setting::unknown()),
            showing: Arc::default(),
        };
        if let Err(error) = desktop.spawn(Arc::clone(engine), home.to_owned()) {
            say(format_args!("there will be no notifications and no lock when away: {error}"));
        }
        desktop
    }

    fn spawn(&self, engine: Arc<Engine>, home: PathBuf) -> io::Result<()> {
        let (session, system) = (bus::session_address(), bus::system_address());
        if session.is_none() && system.is_none() {
            return Ok(());
        }
        let (cards, guarded) = (self.cards.subscribe(), self.guarded.subscribe());
        let (setting, showing) = (Arc::clone(&self.setting), Arc::clone(&self.showing));
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        // A connection each, so that a hung notification server can't hold up a lock.
        let work = async move || {
            tokio::join!(
                bus::serve(session.clone(), &notifier::SERVICES, cards, async |bus, cards| {
                    notifier::announce(bus, cards, &engine, &home, &showing).await
                }),
                bus::serve(session, &away::SCREEN_SAVERS, guarded.clone(), async |bus, _| {
                    away::follow_screen_saver(bus, &setting, &engine).await
                }),
                bus::serve(system, &away::LOGIND, guarded, async |bus, guarded| {
                    away::follow_logind(bus, guarded, &setting, &engine).await
                }),
            )
        };
        thread::Builder::new().name("desktop".into()).spawn(move || runtime.block_on(work()))?;
        Ok(())
    }

    /// Passes on what has changed since the last time.
    pub fn update(&self, engine: &Engine) {
        let announced = engine.settings().is_some_and(|settings| settings.notifications);
        publish(&self.cards, if announced { engine.cards() } else { Vec::new() });
        publish(&self.guarded, engine.epoch().filter(|_| self.setting.is_on(engine)));
    }

    /// Takes the notifications of a locked daemon off the screen. Waits for no answer from the bus.
    pub fn leave(&self, engine: &Engine) {
        self.update(engine);
        let began = Instant::now();
        while self.showing.load(Ordering::SeqCst) && began.elapsed() < CLOSE_WAIT {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|known| {
        let differs = *known != value;
        *known = value;
        differs
    });
}
