//! A home on a real file system that is full or read-only: a tmpfs in a namespace of the test's own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, PipeReader, PipeWriter, Write};
use std::path::PathBuf;

use sealpoint_testkit::{Home, Receiver, Run, Running, SECRET};

use super::disk::Image;
use crate::passphrase::changing;
use crate::vault::secret_names;

pub struct Mount {
    orders: PipeWriter,
    statuses: BufReader<PipeReader>,
    /// The mount, as seen from outside its namespace.
    pub root: PathBuf,
    _shell: Running,
}

impl Mount {
    /// Stops the daemon, and moves `home` onto a tmpfs of 256 KiB.
    fn under(home: &Home) -> Self {
        Self::sized(home, "256k")
    }

    pub fn sized(home: &Home, size: &str) -> Self {
        home.stop();
        let point = home.scratch("mount");
        fs::create_dir(&point).unwrap();
        let ((input, orders), (statuses, output)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let shell = Run::program("unshare").args(&["--map-root-user", "--mount", "sh"]);
        let shell = shell.env("POINT", &point).spawn_on(input, output);
        let root = format!("/proc/{}/root{}", shell.process().pid(), point.display()).into();
        let mut mount = Self { orders, statuses: BufReader::new(statuses), root, _shell: shell };
        mount.mount(&format!("-t tmpfs -o size={size} tmpfs"));
        Image::of(home.dir()).write(&mount.root.join("home"));
        fs::remove_dir_all(home.dir()).unwrap();
        std::os::unix::fs::symlink(mount.root.join("home"), home.dir()).unwrap();
        mount
    }

    fn mount(&mut self, arguments: &str) {
        writeln!(self.orders, r#"mount {arguments} "$POINT" 2>&1; echo $?"#).unwrap();
        let mut status = String::new();
        self.statuses.read_line(&mut status).unwrap();
        assert_eq!(status, "0\n", "mount {arguments}");
    }

    pub fn fill(&self) {
        let mut filler = File::create(self.root.join("filler")).unwrap();
        let written = std::io::copy(&mut std::io::repeat(1), &mut filler);
        assert_eq!(written.unwrap_err().kind(), ErrorKind::StorageFull);
    }
}

#[test]
fn a_full_disk_refuses_calls_and_changes_still_locks_and_loses_nothing() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mount = Mount::under(&home);
    home.unlock();
    let mut agent = home.agent();
    mount.fill();

    // The log's last page still takes a few rows.
    let paths = (0..20).map(|n| format!("/{n}"));
    let mut sent: Vec<_> = paths.filter(|path| agent.post(path).code().is_none()).collect();
    agent.post("/unrecorded").refused("audit_unavailable");
    home.owner(&["secret", "set", "more"]).stdin("x").exits(1).says("No space left");
    changing(&home).exits(1).says("No space left");
    home.lock();
    agent.post("/locked").refused("vault_locked");
    home.owner(&["unlock"]).exits(1).says("No space left");
    agent.post("/still-locked").refused("vault_locked");
    home.sp(&["audit", "verify"]).ok();

    fs::remove_file(mount.root.join("filler")).unwrap();
    home.unlock();
    agent.post("/after").ok();
    sent.push("/after".into());
    assert_eq!(receiver.paths(), sent);
    let bearer = format!("Bearer {SECRET}");
    assert_eq!(receiver.wait_for("/after").header("authorization"), Some(&*bearer));
    home.stop();
    let rows = home.journal("activity");
    let allowed = rows.iter().filter(|row| row["decision"] == "allowed");
    let targets: Vec<_> = allowed.map(|row| row["target"].as_str().unwrap()).collect();
    assert_eq!(targets, sent.iter().map(|path| format!("POST {path}")).collect::<Vec<_>>());
    assert!(home.journal("events").iter().any(|event| event["kind"] == "rows_lost"));
    home.sp(&["audit", "verify"]).ok();
}

#[test]
fn a_read_only_home_can_be_read_and_neither_opened_nor_changed() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut mount = Mount::under(&home);
    mount.mount("-o remount,ro");
    let mut agent = home.agent();

    home.owner(&["unlock"]).exits(1).says("did not start").says("Read-only file system");
    home.sp(&["daemon"]).exits(1).says("Read-only file system");
    agent.post("/refused").refused("gateway_unavailable");
    home.owner(&["secret", "set", "more"]).stdin("x").exits(1).says("Read-only file system");
    changing(&home).exits(1).says("Read-only file system");
    home.lock();
    home.sp(&["audit", "verify"]).ok();
    assert_eq!(secret_names(&home), ["token"]);
    assert_eq!(home.journal("events").pop().unwrap()["kind"], "stop");

    mount.mount("-o remount,rw");
    home.unlock();
    agent.post("/after").ok();
    assert_eq!(receiver.paths(), ["/after"]);
    home.stop();
    assert_eq!(home.sp(&["audit", "verify", "--json"]).ok().json()["unclean_stop_count"], 0);
}
