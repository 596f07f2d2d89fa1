//! The start of `sp run --sandbox`, beside bubblewrap making the same namespaces and guarding nothing.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use sealpoint_testkit::{Home, Run, SECRET};

use crate::rig::sp;
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::Seconds;
use crate::table::{alone, beside, median, rounds};

const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --ro-bind /usr /usr --ro-bind /etc /etc \
    --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 --dev /dev --proc /proc --tmpfs /tmp";
const REPOSITORY: &str =
    "git config --global user.name Ada; git config --global user.email a@example.com
    git init -q; printf 'node_modules\n.env\n' > .gitignore; git add -A; git commit -qm first";

pub fn start() {
    let home = Home::fresh();
    home.set_secret("token", SECRET);
    home.unlock();
    let (user, project) = (home.scratch("user"), home.scratch("user/project"));
    fill(&project.join("src"), 300);
    fs::write(project.join(".env"), format!("PORT=3000\nAPI_TOKEN={SECRET}\n")).unwrap();
    Run::program("sh").args(&["-ec", REPOSITORY]).env("HOME", &user).current_dir(&project).ok();

    let time = |command: &mut Command| {
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &user);
        start_and_end(command.current_dir(&project))
    };
    let measure = |size: &str| {
        let times = rounds(|| {
            let mut peer = Command::new("bwrap");
            peer.args(BUBBLEWRAP.split_whitespace()).arg("--bind").args([&project, &project]);
            let bare = time(&mut Command::new("/bin/echo"));
            let ours = time(sp(&home, "run").args(["--sandbox", "--", "/bin/echo"]));
            ((ours.0 - bare.0, time(peer.arg("/bin/echo")).0 - bare.0), ours.1)
        });
        let (starts, ends): (Vec<_>, Vec<_>) = times.into_iter().unzip();
        beside(&format!("The sandbox's start, {size}"), "bubblewrap", Seconds, &starts, Unset);
        let ours: Vec<_> = starts.iter().map(|(ours, _)| *ours).collect();
        alone("The same, in each round", Seconds, &ours, AtMost(0.05));
        alone("Its end, with the last search", Seconds, &ends, Unset);
    };
    measure("3,000 tracked files");
    fill(&project.join("node_modules"), 4_000);
    measure("with 40,000 more in `node_modules`");
}

/// Ten files in each folder, and ten such folders in a package.
fn fill(root: &Path, folders: usize) {
    for number in 0..folders {
        let folder = root.join(format!("package-{}/part-{number}", number / 10));
        fs::create_dir_all(&folder).unwrap();
        (0..10).for_each(|file| fs::write(folder.join(format!("module-{file}.js")), "").unwrap());
    }
}

/// The medians of the seconds until the command's output, and from then until its exit.
fn start_and_end(command: &mut Command) -> (f64, f64) {
    let once = |_| {
        let began = Instant::now();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let start = began.elapsed();
        assert!(child.wait().unwrap().success());
        (start.as_secs_f64(), (began.elapsed() - start).as_secs_f64())
    };
    let (starts, ends): (Vec<_>, Vec<_>) = (0..5).map(once).unzip();
    (median(&starts), median(&ends))
}
