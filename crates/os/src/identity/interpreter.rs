//! Which programs are interpreters, and which of an interpreter's arguments is its script.
//!
//! Trust depends on the answer, so in doubt there is no script: an option that is unknown, or that
//! runs other code, ends the search.

use std::path::Path;

/// How one family of interpreters spells the options that may stand before a script.
struct Syntax {
    names: &'static [&'static str],
    /// Letters that take no value.
    switches: &'static str,
    /// Letters whose value is the rest of the word, or else the next word.
    valued: &'static str,
    /// Words that take no value, whole or, with a final `*`, by their start.
    words: &'static [&'static str],
}

const JAVASCRIPT: &[&str] = &[
    "--allow-*",
    "--bun",
    "--disable-proto=*",
    "--disable-warning=*",
    "--dns-result-order=*",
    "--enable-*",
    "--experimental-modules",
    "--experimental-sqlite",
    "--experimental-strip-types",
    "--experimental-vm-modules",
    "--expose-gc",
    "--max-http-header-size=*",
    "--max-old-space-size=*",
    "--max-semi-space-size=*",
    "--max_old_space_size=*",
    "--no-*",
    "--preserve-symlinks*",
    "--stack-size=*",
    "--trace-deprecation",
    "--trace-uncaught",
    "--trace-warnings",
    "--unhandled-rejections=*",
    "--unstable-*",
    "--use-openssl-ca",
    "--use-system-ca",
];

const SYNTAXES: [Syntax; 9] = [
    Syntax {
        names: &["ash", "bash", "busybox", "dash", "ksh", "mksh", "sh", "zsh"],
        switches: "aBCefhlnpuvx",
        valued: "oO",
        words: &["--login", "--noprofile", "--norc", "--posix"],
    },
    Syntax { names: &["node", "nodejs"], switches: "", valued: "", words: JAVASCRIPT },
    Syntax { names: RUNNERS, switches: "Aq", valued: "", words: JAVASCRIPT },
    Syntax { names: &["pypy", "python"], switches: "bBdEIOPqRsSuv", valued: "WX", words: &[] },
    Syntax { names: &["perl"], switches: "tTwW", valued: "", words: &[] },
    Syntax {
        names: &["ruby"],
        switches: "w",
        valued: "",
        words: &["-W*", "--disable-*", "--yjit"],
    },
    Syntax {
        names: &["java"],
        switches: "",
        valued: "",
        words: &["-jar", "-server", "-D*", "-Xms*", "-Xmx*", "-Xss*", "-XX:*"],
    },
    Syntax { names: &["awk", "gawk", "mawk", "php"], switches: "f", valued: "", words: &[] },
    Syntax {
        names: &[
            "csh", "dotnet", "electron", "elvish", "expect", "fish", "guile", "julia", "lua",
            "luajit", "mono", "nu", "pwsh", "qjs", "racket", "tclsh", "tcsh", "wish",
        ],
        switches: "",
        valued: "",
        words: &[],
    },
];

/// Those that may have `run` before the script.
const RUNNERS: &[&str] = &["bun", "deno"];

pub fn is_interpreter(exe: &Path) -> bool {
    syntax(exe).is_some()
}

/// Also for `python3.13t`, `node-22`, and the `node (deleted)` that an upgrade leaves running.
fn syntax(exe: &Path) -> Option<&'static Syntax> {
    let name = exe.file_name()?.to_string_lossy();
    let name = name.trim_end_matches(" (deleted)").trim_end_matches(".exe");
    let stem = name.split(|c: char| c.is_ascii_digit()).next()?.trim_end_matches(['-', '.']);
    SYNTAXES.iter().find(|syntax| syntax.names.contains(&stem))
}

/// The one among `arguments` that `exe` runs as its script.
pub fn script_among<'a>(
    exe: &Path,
    arguments: impl IntoIterator<Item = &'a [u8]>,
) -> Option<&'a [u8]> {
    let syntax = syntax(exe)?;
    let mut arguments = arguments.into_iter().peekable();
    if syntax.names == RUNNERS {
        arguments.next_if(|first| *first == b"run");
    }
    loop {
        match arguments.next()? {
            b"--" => return arguments.next().filter(|script| *script != b"-"),
            b"" | b"-" => return None,
            word if syntax.knows(word) => {}
            [b'-', letters @ ..] => {
                let switch = |letter: &&u8| syntax.switches.as_bytes().contains(letter);
                let mut rest = letters.iter().skip_while(switch);
                match rest.next() {
                    Some(letter) if !syntax.valued.as_bytes().contains(letter) => return None,
                    Some(_) if rest.next().is_none() => drop(arguments.next()),
                    _ => {}
                }
            }
            script => return Some(script),
        }
    }
}

impl Syntax {
    fn knows(&self, word: &[u8]) -> bool {
        self.words.iter().any(|known| match known.strip_suffix('*') {
            Some(start) => word.starts_with(start.as_bytes()),
            None => word == known.as_bytes(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(line: &str) -> Option<&str> {
        let (exe, arguments) = line.split_once(' ').unwrap();
        let found = script_among(Path::new(exe), arguments.split(' ').map(str::as_bytes));
        found.map(|script| std::str::from_utf8(script).unwrap())
    }

    #[test]
    fn script_is_found_behind_options_that_run_no_code() {
        for line in [
            "node a b",
            "node --no-warnings --max-old-space-size=4096 --enable-source-maps a -e b",
            "python3.12 -uB -W ignore -Xutf8 a -c b",
            "bash -e -o pipefail a",
            "bash -euo pipefail a",
            "dash -- a",
            "deno run -A --allow-net=b a",
            "java -Xmx1g -Db=c -jar a",
        ] {
            assert_eq!(script(line), Some("a"), "{line}");
        }
    }

    #[test]
    fn file_named_beside_other_code_is_no_script() {
        for line in [
            "node -r a b",
            "node --require=a b",
            "node --import a b",
            "node -p code a",
            "node --eval=code a",
            "node --some-new-option a b",
            "python3 -c code a",
            "python3 -Bc code a",
            "python3 -mpdb a",
            "python3 -i a",
            "python3 - a",
            "bash -lc code a",
            "bash -s a",
            "perl -we code a",
            "ruby -ra b",
            "java -cp a Main",
        ] {
            assert_eq!(script(line), None, "{line}");
        }
    }

    #[test]
    fn interpreter_is_known_under_a_version_and_after_an_upgrade() {
        for name in ["python3.13t", "node-22", "node (deleted)", "perl5.36-x86_64", "busybox"] {
            assert!(is_interpreter(&Path::new("/bin").join(name)), "{name}");
        }
        for name in ["sha256sum", "node_exporter", "claude", "2.0.1"] {
            assert!(!is_interpreter(&Path::new("/bin").join(name)), "{name}");
        }
    }
}
