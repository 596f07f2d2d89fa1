//! What the server does and says as the daemon starts, unlocks, locks and stops.

use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use sealpoint_core::call_end::CallEnd;
use sealpoint_core::record::LockReason;
use sealpoint_core::refusal::Code;
use sealpoint_core::sync::hold;
use sealpoint_daemon::Guest;
use tokio::sync::mpsc::UnboundedSender;

use crate::crowd::Room;
use crate::listener::Order;
use crate::{Shared, log};

/// How long an unlock waits for the backlog to be emptied. Until then, new connections are refused as locked.
const ADOPTION_WAIT: Duration = Duration::from_secs(5);
/// How long a server that stops lets its last replies go out.
const CLOSE_WAIT: Duration = Duration::from_secs(1);
const STRANGERS_REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Life {
    pub shared: Arc<Shared>,
    pub address: SocketAddr,
    pub orders: UnboundedSender<Order>,
}

impl Guest for Life {
    fn url(&self) -> String {
        self.shared.url.to_string()
    }

    fn started(&self) {
        let (Shared { hosted, url, tls, crowd, .. }, address) = (&*self.shared, self.address);
        let (home, team) = (hosted.home().dir().display(), hosted.engine.team());
        let how = if tls.is_some() { "HTTPS" } else { "plain HTTP for a proxy" };
        log::info(
            "started",
            format_args!(
                "serving {url} ({how} on {address}) from {home}. The vault is locked; sp unlock on \
                 this machine opens it"
            ),
        );
        if tls.is_none() && !address.ip().to_canonical().is_loopback() {
            log::warn(
                "plain_http",
                format_args!(
                    "{address} is not loopback, so tokens and calls cross the network unencrypted, and \
                     whoever reaches it can name any address in X-Forwarded-For. Let only the proxy \
                     reach it, or use --tls-cert"
                ),
            );
        }
        if team.is_empty() {
            log::info("no_team", "nobody is admitted yet; see sp person add and sp token add");
        }
        log::info(
            "settings",
            "auto-lock (8h without a call, by default) and lock-when-away hold for a server too, and \
             nobody remote can unlock; sp config set turns them off. Cards reach people through \
             their consoles and notify-url",
        );
        if crowd.room != Room::FULL {
            let known = crowd.room.known;
            log::warn(
                "few_descriptors",
                format_args!(
                    "the limit on open files leaves room for {known} connections; raise it to 65536"
                ),
            );
        }
        // For a unit of Type=notify, so that an `sp unlock` after `systemctl start` finds this server.
        if let Some(manager) = std::env::var_os("NOTIFY_SOCKET") {
            let _ = UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", manager));
        }
    }

    fn unlocked(&self) {
        let (done, adopted) = mpsc::channel();
        let _ = self.orders.send(Order::Adopt(done));
        let _ = adopted.recv_timeout(ADOPTION_WAIT);
        match self.shared.hosted.engine.settings().map(|settings| settings.auto_lock) {
            Some(Some(idle)) => log::info(
                "unlocked",
                format_args!(
                    "the vault is open, and locks after {idle} without a call; sp config set \
                     auto-lock off keeps it open"
                ),
            ),
            Some(None) => log::info("unlocked", "the vault is open"),
            None => {}
        }
    }

    fn locked(&self, reason: LockReason) {
        let said = format!("the vault is locked ({reason})");
        match reason {
            LockReason::Owner | LockReason::Replica | LockReason::Stop => log::info("locked", said),
            LockReason::LeaseLost => {
                self.shared.leases_lost.fetch_add(1, Ordering::Relaxed);
                log::warn(
                    "lease_lost",
                    "this replica could not renew its lease, and has ended its calls and sessions. \
                     It opens again by itself once the database shows that the cluster is open",
                );
            }
            _ => log::warn("locked", said),
        }
    }

    fn call_ended(&self, end: CallEnd, code: Option<Code>, took: Duration) {
        hold(&self.shared.calls).count(end, code, took);
    }

    fn stop_accepting(&self) {
        let _ = self.orders.send(Order::Stop);
    }

    fn close(&self) {
        self.shared.phase.send_modify(|phase| phase.is_closing = true);
        let began = Instant::now();
        while self.shared.crowd.counts().1 > 0 && began.elapsed() < CLOSE_WAIT {
            std::thread::sleep(Duration::from_millis(5));
        }
        log::info("stopped", "the server has stopped");
        log::flush();
    }
}

/// All that strangers cause in the log.
pub async fn report_strangers(shared: Arc<Shared>) {
    let mut before = shared.crowd.rebuffs.all();
    loop {
        tokio::time::sleep(STRANGERS_REPORT_INTERVAL).await;
        let now = shared.crowd.rebuffs.all();
        let grown = now.iter().zip(before).filter(|(now, before)| now.1 > before.1);
        let counts: Vec<_> =
            grown.map(|((why, now), (_, before))| format!("{why} {}", now - before)).collect();
        if !counts.is_empty() {
            log::warn(
                "strangers",
                format!("turned away in the last minute: {}", counts.join(", ")),
            );
        }
        before = now;
    }
}
