//! `sp login` through oidc-provider, with curl as the browser.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;

use sealpoint_core::team::Hash;
use sealpoint_core::time::Time;
use sealpoint_testkit::{Home, Login, Run, Running, Served, eventually};
use serde_json::{Value, json};

use crate::sdk::{installed, node};

const CLIENT_SECRET: &str = "a secret+with/odd%signs";

/// Starts `people.js` with the server's own certificate, and makes it the server's provider.
pub fn provider(served: &Served, mode: &str) -> Running {
    let home = served.home;
    let run = Run::program(node()).arg(installed("credentials/people.js"));
    let run = run.arg(format!("{}/login/callback", served.url())).arg(home.scratch("server.pem"));
    let provider = run.arg(home.scratch("server.key")).arg(mode).spawn();
    let said: Value = eventually("the issuer", || {
        assert!(provider.process().is_alive(), "{}", provider.stderr());
        provider.stdout().lines().find_map(|line| serde_json::from_str(line).ok())
    });
    home.set_secret("oidc", CLIENT_SECRET);
    home.configure("oidc-issuer", said["issuer"].as_str().unwrap());
    home.configure("oidc-client-id", "sealpoint");
    home.configure("oidc-client-secret", "oidc");
    home.configure("oidc-ca", served.ca_file().to_str().unwrap());
    provider
}

pub struct Browser {
    ca: PathBuf,
    cookies: PathBuf,
}

impl Browser {
    /// One without cookies.
    pub fn new(served: &Served, name: &str) -> Self {
        let cookies = served.home.scratch(&format!("{name}.cookies"));
        std::fs::write(&cookies, "").unwrap();
        Self { ca: served.ca_file(), cookies }
    }

    pub fn curl(&self, args: &[&str]) -> String {
        let curl = Run::program("curl").args(&["-sS", "--cacert"]).arg(&self.ca);
        curl.arg("-b").arg(&self.cookies).arg("-c").arg(&self.cookies).args(args).ok().stdout
    }

    /// Where `url` redirects to.
    pub fn next(&self, url: &str, flags: &[&str]) -> String {
        self.curl(&[&["-o", "/dev/null", "-w", "%{redirect_url}", url], flags].concat())
    }

    /// Logs in at the provider's `link`, and gives the address to which that sends the browser back.
    pub fn logs_in(&self, link: &str, account: &str) -> String {
        let form = self.next(link, &[]);
        assert!(form.contains("/interaction/"), "no login was asked for: {form}");
        self.next(&self.next(&format!("{form}?account={}", account.replace(' ', "+")), &[]), &[])
    }

    /// The page on which a terminal's `link` ends.
    pub fn follows(&self, link: &str, account: &str) -> String {
        self.curl(&[&self.logs_in(&self.next(link, &[]), account)])
    }
}

fn log_in(served: &Served, machine: &Login) -> Run {
    machine.sp(&["login", &served.url(), "--server-ca"]).arg(served.ca_file())
}

fn code_on(page: &str) -> &str {
    assert!(page.starts_with("Your code"), "{page}");
    page.lines().nth(2).unwrap().trim()
}

#[test]
fn a_login_by_the_provider_takes_a_fresh_login_of_a_known_person_and_their_own_code() {
    let home = Home::initialized();
    let served = Served::open(&home);
    let laptop = served.machine("laptop");
    log_in(&served, &laptop).exits(2).says("takes an invitation");
    let export = || home.owner(&["export"]).ok().stdout;
    assert!(!export().contains("oidc"));
    let typed = home.owner(&["config", "set", "oidc-client-secret", "GOCSPX-value"]).exits(2);
    assert!(!typed.says("not its value").text().contains("GOCSPX"));
    home.owner(&["config", "set", "oidc-issuer", "http://id.example.com"]).exits(2).says("https");

    let _provider = provider(&served, "plain");
    let exported = export();
    assert!(
        exported.contains("oidc-client-secret = \"oidc\"") && !exported.contains(CLIENT_SECRET)
    );
    home.owner(&["apply", "-", "--check"]).stdin(exported).ok();
    let link = format!("{}/login?terminal={}", served.url(), Hash::of("verifier"));
    let visit = |account: &str| Browser::new(&served, "visitor").follows(&link, account);
    assert!(visit("ann@example.com").contains("nobody here has the address"));
    served.invitation("ann", &["--role", "approver", "--email", "Ann@example.com"]);
    served.invitation("bo@example.com", &["--role", "auditor"]);
    for (account, said) in [
        ("ann@example.com unverified", "no verified email"),
        ("ann@example.com stale", "no fresh login"),
        ("", "access_denied"),
        ("bo@example.com", "act as bo@example.com"),
    ] {
        let page = visit(account);
        assert!(page.contains(said), "{account}: {page}");
    }

    // A code from a link that someone else began is of no use here.
    let (typed, mut keyboard) = io::pipe().unwrap();
    let mut login = log_in(&served, &laptop).spawn_on(typed, Stdio::null());
    let own = eventually("the link", || {
        let said = login.stderr();
        said.contains("press Enter")
            .then(|| said.lines().find(|it| it.contains("/login?")).unwrap().to_owned())
    });
    writeln!(keyboard, "{}", code_on(&visit("ann@example.com"))).unwrap();
    eventually("a refusal", || login.stderr().find("from another sign-in"));
    let hers = Browser::new(&served, "ann");
    let page = hers.follows(&own, "ann@example.com");
    laptop.sp(&["status"]).exits(2).says("you have no login");
    writeln!(keyboard, " {} ", code_on(&page).to_uppercase()).unwrap();
    login.wait().exits(0);
    laptop.sp(&["status"]).ok().says("ann (approver)");
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(home.dir().join("manifest.json")).unwrap()).unwrap();
    let ends = manifest["team"]["people"][0]["logins"][0]["expires"].as_str().unwrap();
    assert!(ends.parse::<Time>().unwrap().since(Time::now()).as_secs() <= 12 * 3600);
    laptop.sp(&["person", "invite"]).output().says("you sign in through the identity provider");

    // Her cookies are not enough, even for an agent that edits the link.
    let edited = hers.next(&link, &[]).replace("prompt=login&max_age=0", "max_age=600");
    assert!(hers.curl(&["-L", &edited]).contains("has been used"));
    assert!(visit("ann@example.com other").contains("known by another account"));

    // An agent begins a sign-in to the console, has her finish it, and then reads her history.
    let console = link.replace("terminal=", "challenge=");
    let (agent, hers) = (Browser::new(&served, "agent"), Browser::new(&served, "ann"));
    assert!(hers.next(&console, &[]).contains("/#error=a+sign-in+must+begin"));
    let handed = agent.next(&console, &["-H", "Sec-Fetch-Site: same-origin"]);
    let callback = hers.logs_in(&handed, "ann@example.com");
    assert!(hers.next(&callback, &[]).contains("not+begin+in+this+browser"));
    assert!(agent.next(&callback, &[]).contains("invalid_grant"));
    assert!(agent.curl(&[&callback.replace("state=c-", "state=t-")]).contains("doesn't know"));

    // A terminal's code opens no console.
    let body = json!({"code": code_on(&visit("ann@example.com")), "verifier": "verifier"});
    let (origin, url) = (format!("Origin: {}", served.url()), served.url() + "/api/sign-in");
    let json = "Content-Type: application/json";
    let answer = agent.curl(&["-H", &origin, "-H", json, "-d", &body.to_string(), &url]);
    assert!(answer.contains("from another sign-in"), "{answer}");

    home.lock();
    log_in(&served, &laptop).exits(1).says("the vault is locked");
}
