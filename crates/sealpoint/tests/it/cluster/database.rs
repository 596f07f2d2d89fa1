//! The connection to PostgreSQL, and the schema. Long tables of cases go to the library, since each
//! `sp cluster init` derives a key.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sealpoint_postgres::{Address, Database, STEPS, StoredVault};
use sealpoint_testkit::{Home, Pgbouncer, Postgres, Receiver, free_port, until};

/// What the server stores for `LINE`'s password and for `second`, with one iteration in place of 4,096.
const FIRST: &str = "SCRAM-SHA-256$1:c2FsdA==$YIS6Ex45GW2QpbgUwIRCpVBvbbS6HUw+WduGkDxGz/I=:j1LGM/smBt3wBoy2NXMG2kVnjJU2JQvoKUZPTq1bXSE=";
const SECOND: &str = "SCRAM-SHA-256$1:c2FsdA==$kYR31404pO5gfdxTgu3sFpjQFyhGGbk6aldruYqmVEc=:d7l6qKFIj23048hVzZLLxAccKYPFxa3jsno+20bnBUA=";
const LINE: &str = r"*:*:postgres:sp:tide\:9\\ mill";

fn open(url: &str) -> Database {
    Database::new(&url.parse::<Address>().unwrap())
}

#[track_caller]
fn fails<T, E: ToString>(result: Result<T, E>, words: &str) {
    let said = result.err().map(|why| why.to_string()).unwrap_or_default();
    assert!(said.contains(words) && !said.contains('\n'), "{words:?} is not in {said:?}");
}

fn write(file: &Path, mode: u32, contents: impl AsRef<[u8]>) {
    fs::write(file, contents).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn it_signs_in_with_tls_and_a_password_file_that_no_agent_gets() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (project, rules) = (home.scratch("project"), home.scratch("hba"));
    fs::create_dir(&project).unwrap();
    let [ca, cert, key] = home.server_files();
    let [other_ca, ..] = Home::empty().server_files().map(|file| fs::read(file).unwrap());
    write(&project.join("other.pem"), 0o644, other_ca);
    write(&key, 0o600, fs::read(&key).unwrap());
    let allowed = "local all sp scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n\
                   hostssl all sp 127.0.0.1/32 scram-sha-256\n\
                   hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\n";
    write(&rules, 0o600, allowed);
    let [ca, cert, key, rules, folder] =
        [&ca, &cert, &key, &rules, &project].map(|path| path.display().to_string());
    let server = Postgres::with(&[
        "ssl=on",
        &format!("ssl_ca_file={ca}"),
        &format!("ssl_cert_file={cert}"),
        &format!("ssl_key_file={key}"),
        &format!("hba_file={rules}"),
        &format!("unix_socket_directories={folder}"),
    ]);
    server.sql(&format!("ALTER ROLE sp PASSWORD '{FIRST}'; CREATE ROLE certified LOGIN"));
    let (url, port, passwords) = (server.url(), server.port, project.join("passwords"));
    let migrate = |more: &str| open(&format!("{url}?passfile={folder}/passwords&{more}")).migrate();

    let trusted = format!("sslrootcert={ca}");
    fails(migrate(&trusted), "passwords can't be read");
    for (mode, contents, words) in [
        (0o644, LINE, "chmod 600"),
        (0o600, "*:*:*:other:x", &*format!("no line 127.0.0.1:{port}:postgres:sp:PASSWORD")),
        (0o600, "*:*:*:*:wrong", "check the password in"),
    ] {
        write(&passwords, mode, contents);
        fails(migrate(&trusted), words);
    }
    write(&passwords, 0o600, format!("\u{feff}{LINE}\r\n# a comment\r\n*:*:*:*:later\r\n"));
    migrate(&format!("{trusted}&channel_binding=require")).unwrap();
    migrate(&format!("host={folder}")).unwrap();
    for (more, words) in [
        (String::new(), "pg_hba.conf"),
        ("sslmode=require".into(), "sslrootcert=FILE"),
        (format!("sslmode=prefer&sslrootcert={folder}/other.pem"), "not from a trusted issuer"),
        (
            format!("{trusted}&sslmode=verify-ca&host=other.test&hostaddr=127.0.0.1"),
            "not valid for",
        ),
        (format!("{trusted}&user=certified"), "client certificate"),
        (
            format!("{trusted}&user=certified&sslcert={cert}&sslkey={key}"),
            "a schema named sealpoint",
        ),
    ] {
        // The last is let in, and then lacks a privilege.
        fails(migrate(&more), words);
    }

    let init =
        |url: &str| home.owner(&["cluster", "init", "--database", url]).current_dir(&project);
    let refused = init(&url.replace("sp@", "sp:hunter2@")).output().says("PGPASSFILE");
    assert!(!refused.text().contains("hunter2"));
    // Both paths are relative, and no later command has the variable or this folder.
    init(&format!("{url}?sslrootcert=../server-ca.pem")).env("PGPASSFILE", "passwords").ok();
    home.unlock();
    let mut agent = home.agent();
    agent.post("/over-tls").ok();

    let look = ["--", "sh", "-c", "grep -q BEGIN other.pem && ! grep -q tide passwords"];
    home.sp(&["run"]).args(&look).current_dir(&project).exits(1);
    home.sp(&["run", "--sandbox"]).args(&look).current_dir(&project).ok();

    // A running daemon takes a new password.
    write(&passwords, 0o600, "*:*:*:*:second\n");
    let sessions = "FROM pg_stat_activity WHERE application_name = 'sealpoint'";
    server.sql(&format!(
        "ALTER ROLE sp PASSWORD '{SECOND}'; SELECT pg_terminate_backend(pid, 5000) {sessions}"
    ));
    home.lock();
    assert_eq!(server.sql("SELECT open FROM sealpoint.lock"), "f");

    // And one that a command starts takes that command's variable.
    home.stop();
    fs::rename(&passwords, project.join("moved")).unwrap();
    home.owner(&["unlock"]).env("PGPASSFILE", "moved").current_dir(&project).ok();
    let look = ["run", "--sandbox", "--", "sh", "-c", "test -e moved && ! grep -q second moved"];
    home.sp(&look).env("PGPASSFILE", "moved").current_dir(&project).ok();
    home.agent().post("/moved").ok();
}

#[test]
fn it_outlasts_odd_settings_restarts_and_failovers_and_migrates_once() {
    let server = Postgres::with(&[
        "synchronous_commit=off",
        "wal_writer_delay=10s",
        "default_transaction_isolation=serializable",
        "search_path=nowhere",
        "statement_timeout=20s",
        "shared_preload_libraries=pg_stat_statements",
    ]);
    let (url, database) = (server.url(), open(&server.url()));
    let epoch = || server.sql("SELECT epoch FROM sealpoint.lock");
    fails(open(&Postgres::url_at(free_port())).migrate(), "check that it runs");
    fails(open(&format!("{url}?dbname=none")).migrate(), "createdb");
    fails(open(&format!("{url}?sslmode=require")).migrate(), "offers no TLS");
    fails(database.lock(0), "holds no cluster");
    fails(database.upgrade(), "holds no cluster");
    server.sql("ALTER DATABASE postgres OWNER TO postgres");
    fails(database.migrate(), "a schema named sealpoint");
    server.sql("CREATE SCHEMA sealpoint AUTHORIZATION sp");

    let together = |work: &(dyn Fn(&Database) + Sync)| {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| work(&open(&url)));
            }
        });
    };
    together(&|database| {
        database.migrate().unwrap();
        for _ in 0..25 {
            database.lock(0).unwrap();
        }
    });
    assert_eq!(database.lock(0).unwrap(), 101);
    // No commit is lost, and the first statement on a connection that has died works.
    server.crash();
    server.resume();
    assert_eq!(database.lock(0).unwrap(), 102);

    let record = vec![7; 4 << 20];
    database.create_vault(&StoredVault { revision: 1, digest: b"", record: &record }).unwrap();
    assert!(database.vault().unwrap() == record);
    database.snapshot("a").unwrap();
    let compiled = "CREATE EXTENSION pg_stat_statements SCHEMA public;
                    SELECT sum(jit_functions) FROM public.pg_stat_statements";
    assert_eq!(server.sql(compiled), "0");

    // A statement without an answer is not sent again.
    let mut holder = server.session("BEGIN; LOCK sealpoint.lock; SELECT pg_sleep(60)");
    let count = |event: &str| {
        server.sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE wait_event = '{event}'"))
    };
    until("the table to be locked", || count("PgSleep") == "1");
    fails(database.lock(0), "does not answer");
    assert_eq!(count("relation"), "1");
    server.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                WHERE wait_event IN ('relation', 'PgSleep') ORDER BY wait_event = 'PgSleep'",
    );
    holder.wait();
    let dropped = open(&url);
    dropped.snapshot("a").unwrap();
    database.snapshot("a").unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async move { drop(dropped) });

    let pooler = Pgbouncer::start(&server);
    fails(open(&pooler.url()).lock(0), "ALTER ROLE");
    server.sql("ALTER ROLE sp SET default_transaction_isolation = 'read committed'");
    let pooler = Pgbouncer::start(&server);
    let pooled = open(&pooler.url());
    pooled.migrate().unwrap();
    assert_eq!(pooled.lock(200).unwrap(), 201);

    // A standby answers no serializable statement, not even the one that promotes it.
    server.sql("ALTER ROLE postgres SET default_transaction_isolation = 'read committed'");
    let standby = server.standby();
    fails(open(&standby.url()).lock(0), "standby");
    let both =
        format!("postgres://sp@127.0.0.1:{},localhost:{}/postgres", standby.port, server.port);
    let either = open(&both);
    assert_eq!(either.lock(0).unwrap(), 202);

    // A step that fails takes the earlier ones with it. One that works is taken once.
    let added =
        "CREATE TABLE sealpoint.added (mode text DEFAULT current_setting('synchronous_commit'))";
    let version = || server.sql("SELECT version FROM sealpoint.version");
    fails(database.migrate_through(&[STEPS, &[added, "SELECT 1 / 0"][..]].concat()), "by zero");
    assert_eq!(version(), STEPS.len().to_string());
    together(&|database| database.migrate_through(&[STEPS, &[added][..]].concat()).unwrap());
    let insert = "INSERT INTO sealpoint.added DEFAULT VALUES RETURNING mode;";
    let modes = server.sql(&format!("{insert} SET synchronous_commit = remote_apply; {insert}"));
    assert_eq!(modes, "on\nremote_apply");
    fails(database.snapshot("a"), "upgrade sp");
    fails(database.migrate(), "upgrade sp");
    fails(database.lock(0), "upgrade sp");
    assert_eq!((version(), epoch()), ((STEPS.len() + 1).to_string(), "202".into()));

    server.sql(&format!("UPDATE sealpoint.version SET version = {}", STEPS.len()));
    server.stop();
    standby.promote();
    assert_eq!(either.snapshot("a").unwrap().lock.timeline.number, 2);
}
