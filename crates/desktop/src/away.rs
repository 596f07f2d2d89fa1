//! Locks the vault when the owner's screen locks, and before the machine sleeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sealpoint_core::id::Epoch;
use sealpoint_core::record::LockReason;
use sealpoint_engine::Engine;
use tokio::sync::watch;
use zbus::{Message, OwnedFd, OwnedObjectPath, OwnedVariant};

use crate::bus::{Bus, Event, Object, named};

/// Each has an interface of its own name.
pub const SCREEN_SAVERS: [&str; 5] = [
    "org.freedesktop.ScreenSaver",
    "org.gnome.ScreenSaver",
    "org.cinnamon.ScreenSaver",
    "org.mate.ScreenSaver",
    "org.xfce.ScreenSaver",
];
pub const LOGIND: [&str; 1] = [LOGIN];

const LOGIN: &str = "org.freedesktop.login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";
const SESSION: &str = "org.freedesktop.login1.Session";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// `lock-when-away`, as it is or as it was when the vault was last open.
///
/// Leaving locks even a vault that is locked already. That cancels an unlock that is under way,
/// and keeps `sp drill --live` from opening the vault again.
pub struct Setting(AtomicBool);

impl Setting {
    pub fn unknown() -> Self {
        Self(AtomicBool::new(true))
    }

    pub fn is_on(&self, engine: &Engine) -> bool {
        if let Some(settings) = engine.settings() {
            self.0.store(settings.lock_when_away, Ordering::Relaxed);
        }
        self.0.load(Ordering::Relaxed)
    }
}

pub async fn follow_screen_saver(
    bus: &mut Bus,
    setting: &Setting,
    engine: &Arc<Engine>,
) -> Option<()> {
    for saver in SCREEN_SAVERS {
        bus.listen(saver, &format!("interface='{saver}',member='ActiveChanged'")).await?;
    }
    loop {
        let Event::Signal(signal) = bus.next().await? else { continue };
        let (interface, member) = named(&signal);
        if SCREEN_SAVERS.contains(&interface.as_str())
            && member == "ActiveChanged"
            && says_true(&signal)
            && setting.is_on(engine)
        {
            engine.lock(LockReason::ScreenLock);
        }
    }
}

pub async fn follow_logind(
    bus: &mut Bus,
    guarded: &mut watch::Receiver<Option<Epoch>>,
    setting: &Setting,
    engine: &Arc<Engine>,
) -> Option<()> {
    for rule in [
        format!("interface='{MANAGER}',member='PrepareForSleep'"),
        format!("interface='{SESSION}',member='Lock'"),
        format!("interface='{PROPERTIES}',member='PropertiesChanged',arg0='{SESSION}'"),
    ] {
        bus.listen(LOGIN, &rule).await?;
    }
    // Sleep waits while this is open. It is held only while there is something to lock.
    let mut delay = None;
    let mut worth_asking = true;
    loop {
        if !engine.settings().is_some_and(|settings| settings.lock_when_away) {
            delay = None;
        } else if delay.is_none() && std::mem::take(&mut worth_asking) {
            delay = delay_sleep(bus).await;
        }
        tokio::select! {
            biased;
            event = bus.next() => match event? {
                Event::Signal(signal) => on_signal(bus, &signal, setting, engine).await,
                Event::Handover { .. } => (delay, worth_asking) = (None, true),
            },
            changed = guarded.changed() => worth_asking = changed.map(|()| true).ok()?,
        }
    }
}

async fn delay_sleep(bus: &Bus) -> Option<OwnedFd> {
    let manager = Object { service: LOGIN, path: "/org/freedesktop/login1", interface: MANAGER };
    let request = ("sleep", "Sealpoint", "Lock the vault first", "delay");
    bus.call(manager, "Inhibit", &request).await?.body().deserialize().ok()
}

async fn on_signal(bus: &Bus, signal: &Message, setting: &Setting, engine: &Arc<Engine>) {
    if !setting.is_on(engine) {
        return;
    }
    let (interface, member) = named(signal);
    let screen_locked = match (interface.as_str(), member.as_str()) {
        (MANAGER, "PrepareForSleep") if says_true(signal) => {
            // The delay ends after this, so local servers are gone and the rows signed before sleep.
            let engine = Arc::clone(engine);
            let lock = move || engine.lock_and_wait(LockReason::Suspend);
            return drop(tokio::task::spawn_blocking(lock).await);
        }
        (SESSION, "Lock") => true,
        (PROPERTIES, "PropertiesChanged") => hints_locked(bus, signal).await == Some(true),
        _ => false,
    };
    if screen_locked && user(bus, signal).await == Some(rustix::process::geteuid().as_raw()) {
        engine.lock(LockReason::ScreenLock);
    }
}

fn says_true(signal: &Message) -> bool {
    signal.body().deserialize().unwrap_or(false)
}

async fn hints_locked(bus: &Bus, signal: &Message) -> Option<bool> {
    let (_, mut changed, invalidated): (String, HashMap<String, OwnedVariant>, Vec<String>) =
        signal.body().deserialize().ok()?;
    let hint = match changed.remove("LockedHint") {
        Some(hint) => hint,
        None if invalidated.iter().any(|name| name == "LockedHint") => {
            property(bus, signal, "LockedHint").await?
        }
        None => return None,
    };
    hint.try_into().ok()
}

/// Whose session `signal` is about. A daemon under systemd is in no session, so any of its user's counts.
async fn user(bus: &Bus, signal: &Message) -> Option<u32> {
    let (uid, _): (u32, OwnedObjectPath) = property(bus, signal, "User").await?.try_into().ok()?;
    Some(uid)
}

async fn property(bus: &Bus, signal: &Message, name: &str) -> Option<OwnedVariant> {
    let path = signal.header().path()?.to_string();
    let session = Object { service: LOGIN, path: &path, interface: PROPERTIES };
    bus.call(session, "Get", &(SESSION, name)).await?.body().deserialize().ok()
}
