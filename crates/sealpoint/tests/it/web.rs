//! The web console in Chromium. With `SP_SCREENSHOTS` set to a folder, each screen is saved there.

mod cards;
mod outsiders;
mod passkeys;
mod proof;
mod screens;

use std::path::Path;

use sealpoint_testkit::{Agent, Home, PASSPHRASE, Run, Running, eventually, with_tools};
use serde_json::{Value, json};

use crate::sdk::{installed, node};

/// `sp console`, until this is dropped.
struct Served {
    url: String,
    process: Running,
}

fn serve(home: &Home) -> Served {
    let process = home.sp(&["console", "--port", "0", "--json"]).spawn();
    let said: Value =
        eventually("the console's address", || serde_json::from_str(&process.stdout()).ok());
    Served { url: said["url"].as_str().unwrap().to_owned(), process }
}

struct Browser(Agent);

impl Browser {
    fn at(url: &str) -> Self {
        // Debian's own launcher works only where the package is installed.
        let unpacked = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../target/tools/usr/lib/chromium/chromium");
        let found = with_tools(Run::program("sh")).args(&["-c", "command -v chromium"]).output();
        let chromium =
            if unpacked.exists() { unpacked } else { found.exits(0).text().trim().into() };
        let driver =
            with_tools(Run::program(node())).arg(installed("dist/browser.js")).arg(chromium);
        let mut browser = Self(Agent::on_pipes(driver));
        browser.open(url);
        browser
    }

    fn signed_in(console: &Served) -> Self {
        let mut browser = Self::at(&console.url);
        browser.sign_in();
        browser
    }

    #[track_caller]
    fn step(&mut self, step: &str, words: &[&str]) -> Value {
        let mut reply = self.0.request(step, json!(words));
        assert!(reply["error"].is_null(), "{step} {words:?}: {}", reply["error"].as_str().unwrap());
        reply["result"].take()
    }

    #[track_caller]
    fn then(&mut self, step: &str, words: &[&str]) -> &mut Self {
        self.step(step, words);
        self
    }

    fn open(&mut self, url: &str) -> &mut Self {
        self.then("open", &[url])
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        self.then("see", &[text])
    }

    #[track_caller]
    fn misses(&mut self, text: &str) -> &mut Self {
        self.then("miss", &[text])
    }

    #[track_caller]
    fn click(&mut self, button: &str) -> &mut Self {
        self.then("click", &[button])
    }

    #[track_caller]
    fn fill(&mut self, label: &str, text: &str) -> &mut Self {
        self.then("type", &[label, text])
    }

    fn press(&mut self, key: &str) -> &mut Self {
        self.then("press", &[key])
    }

    /// Runs the body of an async function in the page, and gives what it returns.
    #[track_caller]
    fn run(&mut self, script: &str) -> Value {
        self.step("run", &[script])
    }

    #[track_caller]
    fn sign_in(&mut self) -> &mut Self {
        self.fill("Passphrase", PASSPHRASE).click("Sign in").sees("Sign out")
    }

    fn photograph(&mut self, name: &str) -> &mut Self {
        match std::env::var("SP_SCREENSHOTS") {
            Ok(folder) => self.then("photograph", &[&format!("{folder}/{name}")]),
            Err(_) => self,
        }
    }

    /// No script failed, nothing came from elsewhere, and the browser keeps nothing that signs in.
    #[track_caller]
    fn assert_clean(&mut self, console: &Served) {
        let nothing = json!({"cookies": [], "origins": []});
        let expected = json!({"faults": [], "requested": [console.url], "stored": nothing});
        assert_eq!(self.step("trouble", &[]), expected);
    }
}

impl Drop for Browser {
    /// A driver that is killed leaves its Chromium behind.
    fn drop(&mut self) {
        self.0.close_input();
        if !std::thread::panicking() {
            self.0.exit();
        }
    }
}
