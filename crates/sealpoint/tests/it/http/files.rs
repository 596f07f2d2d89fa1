//! `save_to`, `body_file` and `select`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Agent, Home, Latch, Receiver, Reply, Run, SECRET, mcp, until};
use serde_json::{Value, json};

const LARGE: usize = 20_000_000;

/// An agent whose `sp mcp` runs in a project's folder.
fn in_project(home: &Home) -> (Agent, PathBuf) {
    let project = home.scratch("project");
    fs::create_dir(&project).unwrap();
    (Agent::on_pipes(home.sp(&["mcp"]).current_dir(&project)).initialized(), project)
}

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flat_map(name).collect();
    names.sort();
    names
}

/// The sizes of the files in `folder` that the shim has open, named or not.
fn open_files(agent: &Agent, folder: &Path) -> Vec<u64> {
    let open = fs::read_dir(format!("/proc/{}/fd", agent.shim().pid())).unwrap().flatten();
    let inside = open.filter(|it| fs::read_link(it.path()).is_ok_and(|to| to.starts_with(folder)));
    let files = inside.flat_map(|it| fs::metadata(it.path())).filter(fs::Metadata::is_file);
    files.map(|file| file.len()).collect()
}

fn half_a_reply() -> Reply {
    Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: 200000\r\n\r\n{}", "-".repeat(100_000)))
}

fn issues() -> Value {
    let issue = |n| json!({"number": n, "body": "text ".repeat(400), "user": {"token": SECRET}});
    (0..50).map(issue).collect()
}

#[test]
fn a_large_file_goes_up_and_comes_down_redacted_in_little_memory() {
    let receiver = Receiver::http().answering(|request| {
        Reply::status(200)
            .header("X-Echo", SECRET)
            .body([&request.body, SECRET.as_bytes()].concat())
    });
    let home = Home::open(&receiver);
    let (mut agent, project) = in_project(&home);
    let body = (0..=250).collect::<Vec<u8>>().repeat(LARGE / 251);
    fs::write(project.join("up.bin"), &body).unwrap();
    let before = agent.shim().peak_memory();

    let down = project.join("down.bin");
    let answer = agent.http(json!({"path": "/", "body_file": "./up.bin", "save_to": down}));
    assert_eq!(answer.ok()["total_bytes"], body.len() + SECRET.len());
    assert_eq!(answer.ok()["saved_to"], json!(down));
    assert!(!format!("{answer:?}").contains(SECRET) && answer.text().contains("x-echo"));
    let request = receiver.only();
    assert_eq!(request.method, "POST");
    assert_eq!(request.header("content-length"), Some(&*body.len().to_string()));
    let saved = fs::read(&down).unwrap();
    let (echo, end) = saved.split_at(body.len());
    assert!(request.body == body && echo == body && end.starts_with(b"[REDACTED]"));
    assert_eq!(fs::metadata(&down).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(agent.shim().peak_memory() - before < LARGE / 2);
}

#[test]
fn rules_and_cards_see_what_the_file_holds() {
    let receiver = Receiver::http().answering(|_| Reply::json(&json!({"id": 7, "more": true})));
    let home = Home::open(&receiver);
    let rules = ["--deny", "POST /graphql graphql:mutation", "--confirm", "POST /notes"];
    home.owner(&["action", "edit", "api"]).args(&rules).ok();
    let (mut agent, project) = in_project(&home);
    let mut send = |path: &str, contents: String| {
        fs::write(project.join("body.json"), contents).unwrap();
        agent
            .begin("http_request", json!({"path": path, "body_file": "body.json", "select": ".id"}))
    };
    let note = send("/notes", r#"{"note":"as shown"}"#.into());
    let card = home.card("call");
    assert!(card.to_string().contains("as shown"), "{card}");
    fs::write(project.join("body.json"), r#"{"note":"changed!"}"#).unwrap();
    home.approve(&card);
    assert_eq!(agent.answer(note).ok()["body"], "7");
    assert_eq!(receiver.only().json(), json!({"note": "as shown"}));
    assert_eq!(receiver.only().header("content-type"), Some("application/json"));

    let hidden = format!(r#"{}{{"query":"mutation {{ a }}"}}"#, " ".repeat(300_000));
    for (body, code) in [
        (r#"{"query":"{ a }"}"#, None),
        (r#"{"query":"mutation { a }"}"#, Some("not_allowed")),
        (&hidden, Some("not_allowed")),
    ] {
        fs::write(project.join("q.json"), body).unwrap();
        assert_eq!(agent.http(json!({"path": "/graphql", "body_file": "q.json"})).code(), code);
    }

    fs::write(project.join("long"), "x".repeat(3_000_000)).unwrap();
    let long = agent.begin("http_request", json!({"path": "/notes", "body_file": "long"}));
    let card = home.card("call");
    assert!(card.to_string().contains("NOT SHOWN: the rest of the body, which has 3000000 bytes"));
    fs::write(project.join("long"), "").unwrap();
    home.approve(&card);
    assert!(agent.answer(long).text().contains("got shorter"));
    receiver.wait_until_idle();
    assert!(receiver.requests().iter().skip(2).all(|request| !request.complete));
}

#[test]
fn only_ordinary_files_below_the_folder_can_be_named() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut agent, project) = in_project(&home);
    let setup = "mkdir -p .git/hooks sub; mkfifo pipe; echo mine | tee kept .env prod.env .git/config ../out";
    Run::program("sh")
        .args(&["-ec", setup])
        .env("PATH", "/usr/bin:/bin")
        .current_dir(&project)
        .ok();
    symlink("..", project.join("up")).unwrap();
    symlink(".git", project.join("git")).unwrap();
    symlink(".env", project.join("env")).unwrap();
    symlink("../new", project.join("dangling")).unwrap();
    let before = names(&project);

    let (out, new) = (home.scratch("out"), home.scratch("new"));
    let unreadable = [
        "../out",
        out.to_str().unwrap(),
        "up/out",
        "env",
        ".env",
        "prod.env",
        "git/config",
        "pipe",
        "sub",
        "missing",
        "a\0b",
    ];
    let unwritable = [
        "../new",
        new.to_str().unwrap(),
        "up/new",
        "dangling",
        ".git/hooks/pre-commit",
        "git/hooks/pre-commit",
        ".envrc",
        "kept",
        "pipe",
        "sub",
        ".",
        "missing/new",
    ];
    for (argument, files) in [("body_file", &unreadable[..]), ("save_to", &unwritable)] {
        for file in files {
            let answer = agent.http(json!({"path": "/", argument: file}));
            answer.refused("invalid_arguments");
            assert!(answer.text().contains(&format!("`{argument}` can't use")), "{answer:?}");
        }
    }
    agent.http(json!({"path": "/", "body_file": "kept", "body": "x"})).refused("invalid_arguments");
    agent.http(json!({"path": "/", "save_to": "a", "select": "."})).refused("invalid_arguments");

    let above = || home.sp(&["mcp"]).current_dir(home.scratch(""));
    let mut above_vault = Agent::on_pipes(above()).initialized();
    let answer = above_vault.http(json!({"path": "/", "body_file": "home/vault"}));
    assert!(answer.text().contains("Sealpoint's home"), "{answer:?}");
    let mut above_user = Agent::on_pipes(above().env("HOME", &project)).initialized();
    let answer = above_user.http(json!({"path": "/", "body_file": "out"}));
    assert!(answer.text().contains("a project's folder"), "{answer:?}");
    assert_eq!((receiver.connections(), names(&project)), (0, before));

    agent.http(json!({"path": "/", "body_file": "kept", "save_to": "sub/new"})).ok();
    assert_eq!(fs::read(project.join("sub/new")).unwrap(), b"ok");
    home.lock();
    agent.http(json!({"path": "/", "body_file": "missing"})).refused("vault_locked");
}

#[test]
fn a_download_that_does_not_end_well_leaves_no_file() {
    let latch = Latch::new();
    let late = Reply::ok().after(&latch);
    let receiver = Receiver::http().answering(move |request| match request.target.as_str() {
        "/missing" => Reply::status(404).body("no such report"),
        "/broken" => half_a_reply().then_close(),
        "/late" => late.clone(),
        _ => half_a_reply(),
    });
    let home = Home::open(&receiver);
    let (mut agent, project) = in_project(&home);
    let get = |path: &str| json!({"path": path, "save_to": "file"});
    assert_eq!(agent.http(get("/missing")).ok()["body"], "no such report");
    agent.http(get("/broken")).failed("target_failed", "yes");

    let begin = |agent: &mut Agent| {
        let call = agent.begin("http_request", get("/half"));
        until("half of the file", || open_files(agent, &project).iter().any(|size| *size > 0));
        assert_eq!(names(&project), [""; 0]);
        call
    };
    let cancelled = begin(&mut agent);
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": cancelled})));
    receiver.wait_until_idle();
    let locked = begin(&mut agent);
    home.lock();
    agent.answer(locked).failed("vault_locked", "yes");
    home.unlock();
    assert!(names(&project).is_empty() && open_files(&agent, &project).is_empty());

    let overtaken = agent.begin("http_request", get("/late"));
    receiver.wait_for("/late");
    fs::write(project.join("file"), "mine").unwrap();
    latch.release();
    agent.answer(overtaken).failed("invalid_arguments", "yes");
    assert_eq!(fs::read(project.join("file")).unwrap(), b"mine");

    home.owner(&["action", "edit", "api", "--timeout", "1s"]).ok();
    agent.http(json!({"path": "/half", "save_to": "stalled"})).failed("timeout", "yes");
    assert_eq!(names(&project), ["file"]);
}

#[test]
fn a_lock_cuts_an_upload_and_the_unlock_sends_no_more_of_it() {
    let latch = Latch::new();
    let receiver = Receiver::http().stalling(&latch);
    let home = Home::open(&receiver);
    let (mut agent, project) = in_project(&home);
    fs::File::create(project.join("up")).unwrap().set_len(10 * LARGE as u64).unwrap();
    let call = agent.begin("http_request", json!({"path": "/cut", "body_file": "up"}));
    until("the upload to begin", || receiver.connections() == 1);
    home.lock();
    assert_eq!(agent.answer(call).code(), Some("vault_locked"));
    assert!(open_files(&agent, &project).is_empty());
    home.unlock();
    latch.release();
    receiver.wait_until_idle();
    agent.post("/fresh").ok();
    let whole: Vec<_> = receiver.requests().into_iter().filter(|it| it.complete).collect();
    assert_eq!((whole.len(), &*whole[0].target), (1, "/fresh"));
}

#[test]
fn select_picks_from_the_redacted_reply_and_a_cut_reply_points_to_it() {
    let receiver = Receiver::http().answering(|request| match request.target.as_str() {
        "/denied" => Reply::status(403).body(r#"{"message":"no"}"#),
        "/text" => Reply::ok(),
        _ => Reply::json(&issues()),
    });
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let cut = agent.http(json!({"path": "/"}));
    for said in [cut.text(), cut.ok()["hint"].to_string()] {
        assert!(said.contains("`select`") && said.contains("`save_to`"));
    }

    let mut pick = |path: &str, filter: &str| agent.http(json!({"path": path, "select": filter}));
    let picked = pick("/", ".[] | {number, by: .user.token}").ok();
    let picked: Value = serde_json::from_str(picked["body"].as_str().unwrap()).unwrap();
    assert_eq!(picked[49]["number"], 49);
    assert!(picked[49]["by"].as_str().unwrap().contains("REDACTED"));
    let guess = format!("map(select(.user.token == {})) | length", json!(SECRET));
    assert_eq!(pick("/", &guess).ok()["body"], "0");

    let doubling = ["[.,.]"; 30].join("|");
    for (path, filter, why) in [
        ("/", ".number", "on an array"),
        ("/", &doubling, "too much work"),
        ("/denied", ".number", "not 2xx"),
        ("/text", ".", "not JSON"),
    ] {
        let whole = pick(path, filter).ok();
        assert!(whole["select_error"].as_str().unwrap().contains(why) && whole["body"] != "null");
    }
    pick("/unsent", ".[] | @csv").refused("invalid_arguments");
    assert!(!receiver.paths().contains(&"/unsent".to_owned()));

    let long = pick("/", "map(.body)").ok();
    let next = json!({"call_id": long["call_id"], "offset": long["next_offset"]});
    assert!(!agent.call("read_result", next).text().contains("number"));
}
