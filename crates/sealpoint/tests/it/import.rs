//! `sp secret import`, and the marks that `sp secret set` gives.

use std::collections::BTreeMap;

use sealpoint_testkit::{Home, Receiver, Run, SECRET};
use serde_json::json;

use crate::blueprint::{give_passkey, saved};

const PEM: &str = "-----BEGIN KEY-----\nYQ==\n-----END KEY-----";

fn import(home: &Home, contents: impl AsRef<[u8]>) -> Run {
    home.owner(&["secret", "import", &saved(home, contents)])
}

fn values(home: &Home) -> BTreeMap<String, String> {
    let (vault, key) = crate::blueprint::opened(home);
    let all = vault
        .reveal_to_owner(&key, &vault.secrets().into_iter().map(|secret| secret.name).collect());
    let text = |value: &[u8]| String::from_utf8(value.to_vec()).unwrap();
    all.unwrap().iter().map(|(name, value)| (name.to_string(), text(value.expose()))).collect()
}

fn expected(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_dotenv_file_gives_the_values_as_meant_however_it_was_saved() {
    let file = format!(
        r#"# It's a comment
export A="x y" # and another
B='a#b$c\n'

  C = YQ==  
D='p#q$HOME' # no expansion
E="say 'é'\nfor 5$"
export = it's "so"
declare -x F="a\"\$b\\ \n"
declare -x UNSET
G="x"; # as in a script
H=Server=a;User ID=b;
PEM="{PEM}"
EMPTY=
BLANK= # nothing
C=YQ=="#
    );
    let meant = expected(&[
        ("A", "x y"),
        ("B", r"a#b$c\n"),
        ("C", "YQ=="),
        ("D", "p#q$HOME"),
        ("E", "say 'é'\nfor 5$"),
        ("export", r#"it's "so""#),
        ("F", r#"a"$b\ \n"#),
        ("G", "x"),
        ("H", "Server=a;User ID=b;"),
        ("PEM", PEM),
    ]);
    let windows = format!("\u{feff}{}\r\n", file.replace('\n', "\r\n"));
    let wide = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let pasted = format!("```dotenv\n{}\n```\n", file.replace("C =", "C\u{a0}="));
    for saved in
        [pasted.into(), windows.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
    {
        let home = Home::initialized();
        let report = import(&home, saved).arg("--json").ok().json();
        assert_eq!(report["skipped"], json!(["BLANK", "EMPTY", "UNSET"]));
        assert_eq!(values(&home), meant);
    }
}

#[test]
fn a_json_file_gives_its_strings_and_its_numbers_as_written() {
    let home = Home::initialized();
    let file = r#"// keys
        {"A": "x\n\u00e9\ud83d\ude00", "ID": 12345678901234567890123, "V": 1.10, "ON": true, "NO": null,}"#;
    import(&home, file).ok().says("Skipped, as empty: NO");
    let meant = [("A", "x\né😀"), ("ID", "12345678901234567890123"), ("V", "1.10"), ("ON", "true")];
    assert_eq!(values(&home), expected(&meant));
}

#[test]
fn a_flawed_file_names_its_line_and_no_value_and_imports_nothing() {
    let home = Home::initialized();
    let line_two = |rest: &str| format!("GOOD=1\n{}\n", rest.replace('@', SECRET)).into_bytes();
    let member_two =
        |rest: &str| format!("{{\"GOOD\": \"1\",\n{}}}", rest.replace('@', SECRET)).into_bytes();
    for (file, error) in [
        (line_two("A=\"@\nB=2"), "never closed"),
        (line_two("A='@\nB='2'"), "not closed before the next"),
        (line_two("A=\"@\"x"), "text follows"),
        (line_two("A=“@”"), "curly quote"),
        (line_two("@"), "not NAME=value"),
        (line_two("@=="), "end of the value above"),
        (line_two("A: @"), "not NAME=value"),
        (line_two("A=@#b"), "for a comment"),
        (line_two("A=@$b"), "expand"),
        (line_two("A=\"$B@\""), "expand"),
        (line_two("A='@${B}'"), "a variable"),
        (line_two("A=`@`"), "backticks"),
        (line_two(r#"A="@\t""#), "backslash"),
        (line_two(r#"A="@\"""#), "backslash"),
        (line_two(r#"A="@\n";"#), "backslash"),
        (line_two(r"A='@\\b'"), "backslash"),
        (line_two("A=@\\\nB=2"), "joins the next line"),
        (line_two("A=@;"), "semicolon"),
        (line_two("A=@ B=2"), "its own line"),
        (line_two("A=\"@\"; B=2"), "text follows"),
        (line_two("A=\"@\nB=2\""), "takes in the assignment below"),
        (line_two("A=@\u{200b}b"), "invisible"),
        (line_two("A=\"@\u{a0}\""), "invisible"),
        (line_two("A\u{200b}=@"), "invisible"),
        (line_two("declare -x A=\"@$B\""), "a shell would rewrite"),
        (line_two("declare -x A=$'@\\n'"), "a shell would rewrite"),
        (line_two("```\nA=@\n```"), "Markdown fence"),
        (format!("```\nA={SECRET}#b\n```").into_bytes(), "for a comment"),
        (line_two("@ +/=1"), "can't name a secret"),
        (line_two(&format!("A={PEM}")), "in quotes"),
        (line_two("GOOD=@"), "GOOD has another value on line 1"),
        (line_two(&format!("A={}", "@".repeat(4000))), "over 64 KiB"),
        (line_two("A=@\0"), "not UTF-8"),
        ([&line_two("")[..7], b"A=caf\xe9"].concat(), "not UTF-8"),
        (member_two(r#""A": @"#), "not valid JSON"),
        (member_two(r#""A": {"B": "@"}"#), "flat object"),
        (member_two(r#""GOOD": "@""#), "another value on line 1"),
    ] {
        let output = import(&home, file).exits(2).says(error).says("line 2");
        assert!(!output.text().contains(SECRET), "{error}");
    }
    import(&home, "# nothing\nA=\n").exits(2).says("holds no value");
    import(&home, "[".repeat(100_000)).exits(2).says("not valid JSON");
    import(&home, "#".repeat(5 << 20)).exits(2).says("over 4 MiB");
    assert_eq!(values(&home), expected(&[]));
}

#[test]
fn an_import_replaces_all_or_nothing_and_says_what_it_did() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    import(&home, format!("NEW=1\ntoken='{PEM}'")).arg("--replace").exits(2).says("line break");
    assert_eq!(values(&home), expected(&[("token", SECRET)]));

    let output =
        import(&home, "NEW=fresh-one\ntoken=fresh-two").arg("--replace").ok().says("Stored: NEW");
    assert!(
        !output.says("Replaced: token").says("still holds the values").text().contains("fresh")
    );
    home.agent().post("/a").ok();
    assert_eq!(receiver.only().header("authorization"), Some("Bearer fresh-two"));
}

#[test]
fn verify_needs_a_passkey_outlives_a_new_value_and_goes_with_no_confirm() {
    let home = Home::initialized();
    let set = |flag: &str| home.owner(&["secret", "set", "A", flag]).stdin(SECRET);
    set("--verify").exits(1).says("sp console");
    give_passkey(&home);
    set("--verify").ok().says("passkey");
    import(&home, "A=another").arg("--replace").ok();
    home.owner(&["secret", "list"]).ok().says("passkey");
    set("--no-confirm").ok();
    let listed = home.owner(&["secret", "list", "--json"]).ok().json();
    assert_eq!((&listed["confirm"], &listed["verify"]), (&json!(false), &json!(false)));
}

#[test]
fn doctor_finds_the_tokens_on_lines_that_an_import_refuses() {
    let home = Home::initialized();
    let project = home.scratch("project");
    std::fs::create_dir(&project).unwrap();
    let file =
        "A_TOKEN=@#b\nB_TOKEN=`@`\nC_TOKEN: @\nD_TOKEN=\"@\\t\";\ndeclare -x E_TOKEN=\"@$b\"\n";
    std::fs::write(project.join(".env"), file.replace('@', SECRET)).unwrap();
    let found = home.sp(&["doctor"]).current_dir(&project).output();
    found.says("A_TOKEN, B_TOKEN, C_TOKEN, D_TOKEN, E_TOKEN");
}
