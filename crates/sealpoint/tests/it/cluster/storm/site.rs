//! Three replicas behind haproxy. Each has a link of its own to pgbouncer, and the database has a standby.

use std::net::TcpStream;

use sealpoint_testkit::{
    Haproxy, Home, Pgbouncer, Postgres, Relay, SECRET, Served, free_port, until,
};

pub const REPLICAS: usize = 3;

pub struct Database {
    pub primary: Postgres,
    standby: Postgres,
    pub replication: Relay,
    /// Stands for the address that moves to whichever server is the primary.
    address: Relay,
    pub links: [Relay; REPLICAS],
    pooler: Pgbouncer,
}

impl Database {
    pub fn start() -> Self {
        let primary = Postgres::with(&["wal_keep_size=256MB"]);
        let [replication, address] = [(); 2].map(|()| Relay::to(primary.port));
        let (standby, pooler) =
            (primary.standby_through(replication.port()), Pgbouncer::before(address.port()));
        let links = [(); REPLICAS].map(|()| Relay::to(pooler.port));
        Self { primary, standby, replication, address, links, pooler }
    }

    pub fn reconnect(&self, link: usize) {
        self.links[link].redirect(Some(self.pooler.port));
    }

    /// From here on, the standby gets nothing.
    pub fn stop_replicating(&self) {
        let lsn = self.primary.sql("SELECT pg_current_wal_flush_lsn()");
        let has_it = format!("SELECT pg_last_wal_replay_lsn() >= '{lsn}'");
        until("the standby to catch up", || self.standby.sql(&has_it) == "t");
        self.replication.redirect(None);
    }

    pub fn fail_over(&mut self) {
        self.primary.crash();
        self.standby.promote();
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.address.redirect(Some(self.primary.port));
        self.replication.redirect(Some(self.primary.port));
        self.standby = self.primary.standby_through(self.replication.port());
    }
}

pub fn homes(database: &Database, target: u16) -> [Home; REPLICAS] {
    let a = Home::initialized();
    let url = format!("http://127.0.0.1:{target}");
    a.owner(&["action", "add", "http", "api", "--url", &url, "--secret", "token"])
        .stdin(SECRET)
        .ok();
    a.configure("session-approval", "off");
    let addresses = database.links.each_ref().map(|link| Postgres::url_at(link.port()));
    a.join(&addresses[0]);
    let further = |name, address: &str| {
        let home = a.replica(name);
        let file = home.dir().join("replica.json");
        let own = std::fs::read_to_string(&file).unwrap().replace(&addresses[0], address);
        assert!(own.contains(address), "{own}");
        std::fs::write(file, own).unwrap();
        home
    };
    let (b, c) = (further("b", &addresses[1]), further("c", &addresses[2]));
    [a, b, c]
}

pub fn serve(home: &Home, port: u16, public: u16) -> Served<'_> {
    let served = Served::behind(home, port, public);
    until("the replica to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    until("the replica to answer", || home.state() != "stopped");
    served
}

pub fn balanced(homes: &[Home; REPLICAS]) -> ([Served<'_>; REPLICAS], Haproxy) {
    let public = free_port();
    let servers = homes.each_ref().map(|home| serve(home, free_port(), public));
    let lines = servers.iter().map(|it| format!("  server s{0} 127.0.0.1:{0}\n", it.port));
    let config = format!(
        "listen all\n  mode tcp\n  bind 127.0.0.1:{public}\n  balance roundrobin\n  option redispatch 1\n  \
         timeout connect 1s\n  timeout client 1h\n  timeout server 1h\n  option httpchk GET /healthz\n  \
         default-server check check-ssl verify none inter 1s fall 2 rise 1\n{}",
        lines.collect::<String>()
    );
    (servers, Haproxy::on(public, &config))
}
