//! `sp job`: one command on a throwaway vault.

use std::fs;

use sealpoint_testkit::{
    Agent, Home, Process, Receiver, Run, SECRET, binary, eventually, until, with_tools,
};
use serde_json::{Value, json};

const OTHER: &str = "sp-test-77d1c0b9e3a54f16";

/// A folder with an export, beside a home that is never made.
struct Place(Home);

impl Place {
    fn new(receiver: &Receiver) -> Self {
        let (place, url) = (Self(Home::empty()), receiver.url());
        for folder in ["work", "tmp"] {
            fs::create_dir(place.0.scratch(folder)).unwrap();
        }
        let export = format!(
            r#"version = 1
            [settings]
            session-approval = "verify"
            [secrets]
            MARKED = {{ verify = true }}
            [actions.api]
            kind = "http"
            url = "{url}/api"
            secret = "TOKEN"
            confirm = "* /asks"
            [actions.marked]
            kind = "http"
            url = "{url}/marked"
            secret = "MARKED"
            [profiles.reads]
            allow = ["api: GET /**"]
            "#
        );
        fs::write(place.0.scratch("work/job.toml"), export).unwrap();
        fs::write(place.0.scratch("work/keys"), format!("MARKED={OTHER}\n")).unwrap();
        place
    }

    fn job(&self, flags: &[&str]) -> Run {
        let job = with_tools(self.0.sp(&["job", "job.toml", "--secrets", "keys"])).args(flags);
        job.current_dir(self.0.scratch("work")).env("TMPDIR", self.0.scratch("tmp")).arg("--")
    }

    fn script(&self, flags: &[&str], script: &str) -> Run {
        self.job(flags).env("TOKEN", SECRET).args(&["sh", "-c", script])
    }

    fn is_tidy(&self) -> bool {
        !self.0.dir().exists() && self.0.scratch("tmp").read_dir().unwrap().count() == 0
    }

    fn calls(&self, out: &str) -> Vec<Value> {
        let out = self.0.scratch("work").join(out);
        self.0.sp(&["audit", "verify"]).arg(&out).ok();
        let rows = fs::read_to_string(out.join("rows.jsonl")).unwrap();
        assert!(!rows.contains(SECRET));
        let calls = rows.lines().filter(|row| row.contains(r#""decision""#));
        calls.map(|row| serde_json::from_str(row).unwrap()).collect()
    }
}

#[test]
fn job_runs_its_command_without_a_card_or_a_secret_and_leaves_only_its_log() {
    let receiver = Receiver::http();
    let (place, url) = (Place::new(&receiver), receiver.url());
    let script = format!(
        "env; pid=$$; for _ in 1 2 3; do pid=$(cut -d' ' -f4 /proc/$pid/stat); cat /proc/$pid/environ; done; \
         for path in api/ok api/asks marked/x; do curl -s {url}/$path; done; exit 7"
    );
    let job = place.script(&["--out", "log"], &script).env("KEPT", "plain");
    let ran = job.env("URL", format!("https://u:{SECRET}@db")).env("COPY", OTHER).exits(7);
    assert!(ran.stdout.contains("KEPT=plain") && ran.stdout.contains("unattended"), "{ran:?}");
    assert!(!ran.stdout.contains(SECRET) && !ran.stdout.contains(OTHER));
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {SECRET}"));
    assert_eq!(place.calls("log").len(), 3);
    assert!(place.is_tidy());

    // As `sp setup` registers it, with the owner's own home.
    let inside = place.job(&["--profile", "reads"]).env("TOKEN", SECRET).arg(binary());
    let mut agent =
        Agent::on_pipes(inside.args(&["mcp", "--home"]).arg(place.0.dir())).initialized();
    agent.http(json!({"action": "api", "path": "/read"})).ok();
    agent.http(json!({"action": "api", "path": "/write", "body": "x"})).refused("not_allowed");
    agent.finish();

    let script = format!("cat keys; touch boxed/x; curl -fs {url}/api/boxed");
    let ran = place.script(&["--sandbox", "--out", "boxed"], &script).ok();
    assert!(!ran.stdout.contains(OTHER));
    assert_eq!(place.calls("boxed").len(), 1);
    assert_eq!(receiver.paths(), ["/api/ok", "/api/read", "/api/boxed"]);
    place.script(&["--out", "used"], "touch used/x").exits(125).says("its log is in");
}

#[test]
fn job_names_a_mistake_before_anything_runs() {
    let place = Place::new(&Receiver::http());
    place.job(&[]).args(&["touch", "ran"]).exits(2).says("nothing was run: TOKEN");
    let spelled = format!("X={SECRET}");
    for (flags, cause) in [
        (["--profile", "raeds"], "no profile raeds"),
        (["--action", "apu"], "no action apu"),
        (["--out", "."], "not empty"),
        (["--env", "TOKEN"], "give the command a secret"),
        (["--env", spelled.as_str()], "give the command a secret"),
        (["--socket", "x"], "--socket"),
    ] {
        place.script(&flags, "touch ran").exits(2).says(cause);
    }
    fs::write(place.0.scratch("work/job.toml"), "version = 1\nacton = 1\n").unwrap();
    place.script(&[], "touch ran").exits(2).says("line 2");
    assert!(!place.0.scratch("work/ran").exists() && place.is_tidy());
}

#[test]
fn job_that_is_stopped_or_killed_leaves_no_process_and_no_vault() {
    let place = Place::new(&Receiver::http());
    let script = format!(
        "{} status --json; setsid sleep 600 & echo \"{{\\\"pid\\\": $!}}\"; wait",
        binary().display()
    );
    let ends = [("term", Process::terminate as fn(&Process)), ("kill", Process::kill)];
    for (out, end) in ends {
        let mut job = place.script(&["--out", out], &script).spawn();
        let said =
            eventually("two pids", || Some(job.stdout()).filter(|it| it.lines().count() == 2));
        let pid = |line| serde_json::from_str::<Value>(line).unwrap()["pid"].as_u64().unwrap();
        let started: Vec<_> =
            said.lines().map(|it| Process::find(pid(it) as u32).unwrap()).collect();
        end(&job.process());
        assert_eq!(job.wait().code, None);
        started.iter().for_each(Process::wait_for_exit);
        until("the vault's removal", || place.is_tidy());
        assert!(place.calls(out).is_empty());
    }
}
