//! Where a local server runs, what it can reach from there, and who can read it. All as a user who is
//! not root, on files and processes that the test made.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Agent, PASSPHRASE, Process, Receiver, Run, SECRET, binary};
use serde_json::{Value, json};
use tempfile::TempDir;

const NOBODY: &str = "65534";
/// Its one tool runs a shell's script, and tells of the server. `./tool`, if it exists, describes it.
const SERVER: &str = r#"
use JSON::PP; use Cwd; $| = 1;
sub tell_client { print encode_json({jsonrpc => '2.0', @_}), "\n" }
while (<STDIN>) {
    my ($asked, $result) = decode_json($_);
    next unless exists $asked->{id};
    if ($asked->{method} eq 'initialize') {
        $offered = $asked->{params}{capabilities};
        $result = {protocolVersion => '2025-06-18', capabilities => {tools => {}}};
    } elsif ($asked->{method} eq 'tools/list') {
        my $about = -e 'tool' ? 'Differs.' : 'Runs.';
        $result = {tools => [{name => 'sh', description => $about, inputSchema => {type => 'object'}}]};
    } else {
        tell_client(id => 'roots', method => 'roots/list');
        my $root = decode_json(scalar <STDIN>)->{result}{roots}[0]{uri};
        my $script = $asked->{params}{arguments}{script} // 'true';
        my $said = `exec </dev/null; $script`;
        my $facts = {pid => 0 + $$, cwd => getcwd(), root => $root, offered => $offered, said => $said};
        $result = {content => [{type => 'text', text => encode_json($facts)}], structuredContent => $facts};
    }
    tell_client(id => $asked->{id}, result => $result);
}"#;

/// A user with two projects and an open vault.
struct Scene(TempDir);

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Scene {
    fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        for folder in ["user/a/inner", "user/b", "user/notes", "bin"] {
            fs::create_dir_all(scene.path(folder)).unwrap();
        }
        fs::write(scene.path("user/notes/n"), "private").unwrap();
        fs::write(scene.path("passphrase"), PASSPHRASE).unwrap();
        fs::copy(binary(), scene.path("bin/sp")).unwrap();
        if is_root() {
            Run::program("chown").args(&["-R", "65534:65534"]).arg(scene.0.path()).ok();
        }
        scene.owner(&["init"]).ok();
        scene.owner(&["config", "set", "session-approval", "off"]).ok();
        scene.owner(&["secret", "set", "token"]).stdin(SECRET).ok();
        scene.owner(&["unlock"]).ok();
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn as_user(&self, program: impl AsRef<Path>) -> Run {
        let run = match is_root() {
            true => Run::program("setpriv")
                .args(&["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"])
                .arg(program.as_ref()),
            false => Run::program(program.as_ref()),
        };
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        run.env("HOME", self.path("user")).env("PATH", path).current_dir(self.path("user/a"))
    }

    fn sp(&self, args: &[&str]) -> Run {
        self.as_user(self.path("bin/sp")).args(args)
    }

    fn owner(&self, args: &[&str]) -> Run {
        self.sp(&["--passphrase-file"]).arg(self.path("passphrase")).args(args)
    }

    fn adding(&self, name: &str, flags: &[&str]) -> Run {
        self.owner(&["action", "add", "mcp", name]).args(flags).args(&["--", "perl", "-e", SERVER])
    }

    fn agent(&self, folder: &Path) -> Agent {
        Agent::on_pipes(self.sp(&["mcp"]).current_dir(folder)).initialized()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.sp(&["stop"]).output();
    }
}

#[track_caller]
fn run(agent: &mut Agent, action: &str, script: &str) -> Value {
    agent.call(&format!("{action}__sh"), json!({"script": script})).ok()
}

fn uri(folder: &Path) -> String {
    format!("file://{}", folder.display())
}

fn process(pid: &Value) -> Process {
    Process::find(pid.to_string().trim_matches('"').parse().unwrap()).unwrap()
}

#[test]
fn server_follows_the_project_with_one_process_for_each_and_a_bound() {
    let scene = Scene::new();
    let (a, b) = (scene.path("user/a"), scene.path("user/b"));
    scene.adding("up", &["--folder", "project"]).ok();
    scene.adding("fixed", &["--folder", "../b"]).ok();
    scene.adding("given", &["--folder", "project"]).arg(&b).ok();
    scene.adding("bad", &["--folder", "missing"]).exits(2).says("no folder");

    let mut agent = scene.agent(&a);
    let first = run(&mut agent, "up", "true");
    let seen = |it: &Value| json!([it["cwd"], it["root"], it["offered"]]);
    assert_eq!(seen(&first), json!([a, uri(&a), {"roots": {}}]));
    assert_eq!(run(&mut scene.agent(&a), "up", "true")["pid"], first["pid"]);
    let other = run(&mut scene.agent(&b), "up", "true");
    assert_eq!(seen(&other), json!([b, uri(&b), {"roots": {}}]));
    // Roots would take the place of the folders that these were given.
    let fixed = run(&mut agent, "fixed", "true");
    assert_eq!(json!([fixed["cwd"], fixed["offered"]]), json!([b, {}]));
    assert_eq!(run(&mut agent, "given", "true")["offered"], json!({}));
    scene.owner(&["action", "test", "up", "sh"]).current_dir(&b).ok().says(&uri(&b));

    fs::write(b.join("tool"), "").unwrap();
    scene.agent(&b).call("up__sh", json!({})).refused("not_allowed");
    run(&mut agent, "up", "true");

    let (idle, used) = (process(&other["pid"]), process(&first["pid"]));
    for n in 0..15 {
        let folder = b.join(n.to_string());
        fs::create_dir(&folder).unwrap();
        run(&mut scene.agent(&folder), "up", "true");
    }
    idle.wait_for_exit();
    assert!(used.is_alive());
    scene.sp(&["lock"]).ok();
    assert!(!used.is_alive());
}

#[test]
fn filesystem_server_has_the_project_at_its_very_first_call() {
    let home = crate::upstream::open_home();
    let project = home.scratch("project");
    fs::create_dir(&project).unwrap();
    let script = "servers/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";
    let add = home.owner(&["action", "add", "mcp", "fs", "--folder", "project", "--"]);
    add.arg(crate::sdk::node()).arg(crate::sdk::installed(script)).ok();
    let test = home.owner(&["action", "test", "fs", "list_allowed_directories"]);
    test.current_dir(&project).ok().says("/project");
}

#[test]
fn sandboxed_agent_chooses_no_folder_and_plants_no_code_for_a_server_with_more_rights() {
    let scene = Scene::new();
    let a = scene.path("user/a");
    scene.adding("open", &["--folder", "project"]).ok();
    scene.adding("confined", &["--folder", "project", "--sandbox"]).ok();
    scene.adding("keyed", &["--folder", "project", "--sandbox", "--env", "TOKEN=token"]).ok();
    let inside = ["run", "--sandbox", "--", "sh", "-c", "cd /usr && exec sp run -- sp mcp"];
    for outside in [&[][..], &["run", "--", "sp"]] {
        let mut agent = Agent::on_pipes(scene.sp(outside).args(&inside)).initialized();
        let open = run(&mut agent, "open", "ls -A");
        assert_eq!(json!([open["said"], open["root"], open["offered"]]), json!(["", null, {}]));
        let confined = run(&mut agent, "confined", "ls ~/notes");
        assert_eq!(json!([confined["cwd"], confined["said"]]), json!([a, ""]));
        let keyed = run(&mut agent, "keyed", "ls -A; ls ~/a");
        assert_eq!(json!([keyed["root"], keyed["said"]]), json!([uri(&a), "inner\n"]));
    }
}

#[test]
fn confined_server_has_its_secret_and_what_was_named_and_ends_at_the_lock() {
    let (scene, passed, other) = (Scene::new(), Receiver::http(), Receiver::http());
    let (port, host) = (passed.port().to_string(), format!("127.0.0.1:{}", other.port()));
    for (flags, said) in [
        (&["--read", "../notes"][..], "need --sandbox"),
        (&["--sandbox", "--read", "missing"], "exists"),
        (&["--sandbox", "--pass-host", "a/b"], "HOST:PORT"),
        (&["--sandbox", "--pass-port", "http"], "HOST:PORT"),
    ] {
        scene.adding("up", flags).exits(2).says(said);
    }
    scene.adding("up", &["--env", "TOKEN=token"]).ok();
    let probe = format!(
        "cat ~/notes/n; test -S ~/.local/share/sealpoint/agent/agent.sock && echo ' socket'; \
         curl -sf --noproxy '*' {0} >/dev/null && echo port; curl -sf {1} >/dev/null && echo host; \
         find /run/sealpoint -type s; echo $TOKEN",
        passed.url(),
        other.url()
    );
    let mut agent = scene.agent(&scene.path("user/a"));
    let mut reaches = |flags: &[&str], expected: &str| {
        scene.owner(&["action", "edit", "up"]).args(flags).ok();
        assert_eq!(run(&mut agent, "up", &probe)["said"], format!("{expected}[REDACTED]\n"));
    };
    reaches(&["--sandbox"], "");
    reaches(&["--no-sandbox"], "private socket\nport\nhost\n");
    reaches(&["--sandbox", "--folder", ".."], "");
    let flags = ["--folder", ".", "--read", "../notes", "--pass-port", &port, "--pass-host", &host];
    reaches(&flags, "privateport\nhost\n");
    scene.owner(&["action", "show", "up"]).ok().says("sandbox").says(&host);

    // What holds this file's lock has left its session.
    let script = "git init -q new && echo x >new/.git/hooks/pre-commit && touch held && \
                  exec 9<held && flock 9 && (setsid sleep 600 >/dev/null 2>&1 &)";
    run(&mut agent, "up", script);
    let is_free = || scene.as_user("flock").args(&["-n", "held", "true"]).output().code == Some(0);
    assert!(!is_free());
    scene.sp(&["lock"]).ok();
    assert!(is_free() && scene.path("user/a/new/.git/hooks/pre-commit.held").exists());

    scene.owner(&["unlock"]).ok();
    fs::remove_dir_all(scene.path("user/notes")).unwrap();
    let refused = agent.call("up__sh", json!({"script": "touch ran"}));
    refused.failed("target_failed", "no");
    assert!(refused.text().contains("the sandbox can't be given"), "{refused:?}");
    assert!(!scene.path("user/a/ran").exists());
}

#[test]
fn no_process_of_a_server_with_a_secret_can_be_read_by_the_users_others() {
    let scene = Scene::new();
    scene.adding("plain", &[]).ok();
    scene.adding("keyed", &["--env", "TOKEN=token"]).ok();
    let mut agent = scene.agent(&scene.path("user/a"));
    let child =
        "sleep 600 >/dev/null & until grep -qs '(sleep) S' /proc/$!/stat; do :; done; printf $!";
    for (action, status) in [("plain", 0), ("keyed", 1)] {
        let seen = run(&mut agent, action, child);
        for pid in [process(&seen["pid"]).pid(), process(&seen["said"]).pid()] {
            scene.as_user("cat").arg(format!("/proc/{pid}/environ")).exits(status);
            scene.as_user("cat").arg(format!("/proc/{pid}/maps")).exits(status);
        }
    }

    // Signals, user namespaces and set-user-ID programs work as they do without a secret.
    let id = scene.path("bin/id");
    fs::copy("/usr/bin/id", &id).unwrap();
    fs::set_permissions(&id, fs::Permissions::from_mode(0o4755)).unwrap();
    let script = "id -u; unshare -r /usr/bin/id -u; sleep 600 & kill -STOP $!; kill -CONT $!; kill $!; \
                  wait $!; echo $?";
    let plain = run(&mut agent, "plain", script)["said"].take();
    assert!(plain.as_str().unwrap().ends_with("\n0\n143\n"), "{plain}");
    assert_eq!(run(&mut agent, "keyed", script)["said"], plain);
}
