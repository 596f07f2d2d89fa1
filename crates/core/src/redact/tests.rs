use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SECRET: &str = "k/ey+\"é🙂 &Z=9?~";

fn scrubbed(secret: &str, text: &str) -> String {
    Redactor::new([secret.as_bytes()]).scrub_text(text.into())
}

#[test]
fn every_spelling_of_an_echo_is_replaced_whole() {
    let base64 = STANDARD.encode(SECRET);
    for echo in [
        SECRET,
        &base64,
        &URL_SAFE.encode(SECRET),
        &hex::encode(SECRET),
        &percent_encode(base64.as_bytes(), NON_ALPHANUMERIC).to_string(),
        "k%2Fey%2B%22%C3%A9%F0%9F%99%82%20%26Z%3D9%3F~",
        "%6b/ey%2b%22%c3%a9%f0%9f%99%82+%26Z=9%3f%7e",
        "k%252Fey%252B%2522é🙂%2520%2526Z=9?~",
        r#"k\/ey\u002B\"\u00e9\ud83d\ude42 \u0026Z=9?~"#,
        r#"k\\/ey+\\\"é🙂 &Z=9?~"#,
        r#"k\/ey%2B%22é🙂%20%26Z=9?~"#,
        "k&#x2F;ey&#43;&quot;&eacute;🙂 &amp;Z=9?~",
        r#"k/ey+"\xc3\xa9\360\237\231\202 &Z=9?~"#,
    ] {
        let page = format!("50% \\n <{echo}> &amp; %41");
        assert_eq!(scrubbed(SECRET, &page), "50% \\n <[REDACTED]> &amp; %41", "{echo}");
    }
}

#[test]
fn overlapping_secrets_leave_no_part_behind() {
    let redactor = Redactor::new([b"k3y-A7x9Q".as_slice(), b"A7x9Q-zz41", b""]);
    assert_eq!(redactor.scrub_text("-k3y-A7x9Q-zz41-".into()), "-[REDACTED]-");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_secret_is_found_anywhere_inside_base64(
        secret in "[!-~]{8,40}", before in "[ -~]{0,9}", after in "[ -~]{0,9}",
    ) {
        prop_assume!(is_redacted(secret.as_bytes()));
        let echo = STANDARD.encode(format!("{before}{secret}{after}"));
        let left = scrubbed(&secret, &echo).replace(MARKER, "").replace('=', "");
        prop_assert!(left.len() <= (before.len() + after.len()) * 8 / 6 + 3, "{left}");
    }

    #[test]
    fn text_without_an_echo_is_unchanged(text in r"[%\\&#;ux0-9a-fé]{0,60}") {
        prop_assert_eq!(scrubbed(SECRET, &text), text);
    }
}

/// The same bytes for the same seed, and nothing like a word.
fn token(seed: usize, length: usize) -> String {
    use sha2::{Digest, Sha256};
    let blocks =
        (0..).map(|block| URL_SAFE.encode(&Sha256::digest(format!("{seed} {block}"))[..30]));
    blocks.flat_map(String::into_bytes).take(length).map(char::from).collect()
}

/// A redactor for which `secrets` are the vault's, and none the call's own.
fn of_vault<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Redactor {
    struct Fixed(Arc<Matcher>);
    impl Stored for Fixed {
        fn matcher(&self) -> Arc<Matcher> {
            Arc::clone(&self.0)
        }
    }
    let matcher = Matcher::new(secrets.into_iter().map(str::as_bytes));
    Redactor::of_stored(Arc::new(Fixed(matcher.into())))
}

fn streamed(redactor: &Redactor, pieces: &[&[u8]], ending: Ending) -> String {
    let mut scrubber = Scrubber::new(redactor);
    let mut seen: Vec<u8> = pieces.iter().flat_map(|piece| scrubber.push(piece)).collect();
    seen.extend(scrubber.finish(ending));
    assert_eq!(seen.len(), pieces.concat().len());
    String::from_utf8(seen).unwrap()
}

#[test]
fn ordinary_values_are_left_alone_and_passwords_are_not() {
    let ordinary = "1234|true|postgres|password|production|localhost|Development|12345678|abc123|\
        1700000000|192.168.100.200|localhost:3000|db.internal.example.com|ada@example.com|v1.22.3|\
        https://api.example.com/v2?format=json|redis://cache:6379/0|/var/log/app.log|us-east-1|\
        Europe/Berlin|application/json|gpt-4o-mini|xxxxxxxxxxxx|my-app|[\"en\",\"de\"]|2026-01-31| ";
    for value in ordinary.split('|') {
        assert!(!is_redacted(value.as_bytes()), "{value}");
    }
    let credentials = "hunter2!x|S3cr3tPw|hunter2|pässwörd|correct horse battery staple|a1b2c3d4|\
        mysecretpassword|qxzkvbnw|839201746352|blue.horse.stapler|P@ssw0rd.com|other-secret-value|\
        postgres://app:pw@db/app|https://example.com/?key=abc|{\"pin\":\"1234\"}|\
        /JalrXUtnFEMIK7MDENG/bPxRfiCY|https://hooks.example.com/T0/x8Kq2LmP0vRz7YtB3nWc";
    for value in credentials.split('|') {
        assert!(is_redacted(value.as_bytes()), "{value}");
    }
}

#[test]
fn a_setting_takes_both_the_name_and_the_value_of_one() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    for (name, value, expected) in [
        ("S3_BUCKET", "shop-uploads-2026", true),
        ("APP_NAME", "Acme Web Shop", true),
        ("TENANT_ID", uuid, true),
        ("SECRET_ID", uuid, false),
        ("DB_PASSWORD", "shop-uploads-2026", false),
        ("MNEMONIC", "seven tired herons", false),
        ("server", "seven tired herons", false),
        ("DATABASE_URL", "postgres://app:some-words@db/app", false),
        ("WEBHOOK_URL", "https://example.com/x8Kq2LmP0vRz7YtB3nWc", false),
    ] {
        assert_eq!(is_setting(name, value.as_bytes()), expected, "{name}");
    }
}

#[test]
fn the_credential_in_a_compound_secret_goes_and_its_other_parts_stay() {
    let harmless = "shop_admin db7x3k9q2z.example.com orders_2026 acme-prod-123456 project_id \
                    bot@acme-prod.example.com client_email private_key sslmode=require";
    let json = r#"{"project_id": "acme-prod-123456", "client_email": "bot@acme-prod.example.com",
        "host": "db7x3k9q2z.example.com", "nested": {"tokens": ["other-one", "PW"]}, "n": 1}"#;
    for shape in [
        "postgresql://shop_admin:PW@db7x3k9q2z.example.com:5432/orders_2026?sslmode=require",
        "mongodb://shop_admin:PW@a.example.com:1,db7x3k9q2z.example.com:2/orders_2026",
        "redis://:PW@db7x3k9q2z.example.com",
        "jdbc:postgresql://db7x3k9q2z.example.com/orders_2026?user=shop_admin&password=PW",
        "jdbc:sqlserver://db7x3k9q2z.example.com:1433;user=shop_admin;password={PW}",
        "jdbc:oracle:thin:shop_admin/PW@db7x3k9q2z.example.com:1521/orders_2026",
        "Server=db7x3k9q2z.example.com,1433;User Id=shop_admin;Password=PW;Database=orders_2026",
        "Driver={Some Driver};Uid=shop_admin;Pwd={PW}",
        "host=db7x3k9q2z.example.com user=shop_admin password=PW sslmode=require",
        "host=db7x3k9q2z.example.com password='PW' dbname=orders_2026",
        "shop_admin:PW@tcp(db7x3k9q2z.example.com:3306)/orders_2026",
        "[default]\nuser = shop_admin\naws_secret_access_key = PW\n",
        "users:\n- name: shop_admin\n  token: PW\n",
        r#"{"Authorization":"Bearer PW"}"#,
        r#"{"db":{"url":"postgres://shop_admin:PW@db7x3k9q2z.example.com/orders_2026"}}"#,
        json,
    ] {
        for password in ["hunter2!x", "S3cr3tPw", "blue-horse-stapler", "a/b+c9Z=="] {
            let secret = shape.replace("PW", password);
            for secret in [STANDARD.encode(&secret), secret] {
                let left = scrubbed(&secret, &format!("{harmless} <{password}>"));
                assert_eq!(left, format!("{harmless} <{MARKER}>"), "{secret}");
            }
        }
    }
    assert_eq!(scrubbed("amqp://a:p%40ss%20w0rd@mq", "p@ss w0rd"), MARKER);
    assert_eq!(scrubbed("postgres://postgres:postgres@db/app", "postgres"), "postgres");
}

#[test]
fn each_line_of_a_key_goes_and_a_certificate_beside_it_stays() {
    let [first, second, public] = [1, 2, 3].map(|seed| token(seed, 64));
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{public}\n-----END CERTIFICATE-----\n\
         -----BEGIN PRIVATE KEY-----\n{first}\n{second}\n-----END PRIVATE KEY-----\n"
    );
    for secret in
        [serde_json::json!({"private_key": pem}).to_string(), pem.replace('\n', "\\n"), pem]
    {
        let left =
            scrubbed(&secret, &format!("{second}\r\n{public}\r\n{first} -----BEGIN PRIVATE"));
        assert_eq!(
            left,
            format!("{MARKER}\r\n{public}\r\n{MARKER} -----BEGIN PRIVATE"),
            "{secret}"
        );
    }
}

#[test]
fn an_echo_in_another_character_set_goes() {
    let redactor = Redactor::new(["pä€wörd-77".as_bytes()]);
    let wide: Vec<u8> = "pä€wörd-77".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for echo in [
        b"p\xe4\x80w\xf6rd-77".as_slice(),
        b"p\xe4?w\xf6rd-77",
        b"p%E4%80w%F6rd-77",
        b"p??w?rd-77",
        br"p\u00c3\u00a4\u00e2\u0082\u00acw\u00c3\u00b6rd-77",
        "pÃ¤â‚¬wÃ¶rd-77".as_bytes(),
        STANDARD.encode(b"p\xe4\x80w\xf6rd-77").as_bytes(),
        &wide,
    ] {
        assert_eq!(redactor.scrub(echo.to_vec()), MARKER.as_bytes(), "{}", echo.escape_ascii());
    }
}

#[test]
fn json_stays_valid_whole_and_in_a_stream() {
    for (secret, reply, expected) in [
        (
            "839201746352",
            r#"{"a":839201746352,"b":-1.839201746352e5}"#,
            r#"{"a":"[REDACTED]","b":"[REDACTED]"}"#,
        ),
        ("839201746352", r#"["n: 839201746352"]"#, r#"["n: [REDACTED]"]"#),
        (r#"{"pin":"1234"}"#, r#"{"env":{"pin":"1234"},"n":1}"#, r#"{"env":"[REDACTED]","n":1}"#),
        (r#"{"pin":"1234"}"#, r#"{"env":"{\"pin\":\"1234\"}"}"#, r#"{"env":"[REDACTED]"}"#),
        (r#""S3cr3tPw""#, r#"{"a":"S3cr3tPw"}"#, r#"{"a":"[REDACTED]"}"#),
        (r#"k1":"S3cr3tPw"#, r#"{"k1":"S3cr3tPw"}"#, r#"{"[REDACTED]":"[REDACTED]"}"#),
        (r"S3cr3tPw\", r#"["S3cr3tPw\n"]"#, r#"["[REDACTED]"]"#),
        ("nS3cr3tPw", r#"["\nS3cr3tPw"]"#, r#"["\n[REDACTED]"]"#),
    ] {
        assert_eq!(scrubbed(secret, reply), expected);
        let seen =
            streamed(&Redactor::new([secret.as_bytes()]), &[reply.as_bytes()], Ending::Whole);
        assert!(serde_json::from_str::<serde_json::Value>(&seen).is_ok(), "{seen}");
        assert!(!["S3cr", "8392", "1234"].iter().any(|part| seen.contains(part)), "{seen}");
    }
}

#[test]
fn each_of_many_secrets_is_found_however_long_and_alike() {
    let shared = token(0, 200);
    let mut secrets: Vec<_> = (1..1000).map(|seed| format!("sk-{}", token(seed, 30))).collect();
    secrets.extend((1..20).map(|seed| format!("{shared}{}", token(seed, 1 + seed * 3001))));
    let redactor = of_vault(secrets.iter().map(String::as_str));
    for (place, secret) in secrets.iter().enumerate().filter(|(place, _)| place % 7 == 0) {
        let pad = " ".repeat(place % 3);
        for echo in [secret.clone(), STANDARD.encode(secret), hex::encode(secret)] {
            assert_eq!(redactor.scrub_text(format!("{pad}{echo}.")), format!("{pad}{MARKER}."));
        }
    }
    let other = STANDARD.encode(format!("{shared} sk-{}", token(1000, 30)));
    assert_eq!(redactor.scrub_text(other.clone()), other);
}

#[test]
fn an_echo_is_overwritten_wherever_the_stream_is_split_or_cut() {
    let secret = "tok/4f9c+1e7ab2d8";
    for redactor in [Redactor::new([secret.as_bytes()]), of_vault([secret])] {
        for echo in [secret, "tok%2F4f9c%2B1e7ab2d8", "tok\\/4f9c\\u002b1e7ab2d8"] {
            let stream = format!("{:200}{echo}\n", "a:");
            let bytes: Vec<_> = stream.as_bytes().chunks(1).collect();
            let mut seen = vec![streamed(&redactor, &bytes, Ending::Whole)];
            for cut in 199..stream.len() {
                let (first, second) = stream.as_bytes().split_at(cut);
                seen.push(streamed(&redactor, &[first, second], Ending::Whole));
                seen.push(streamed(&redactor, &[first], Ending::Cut));
                seen.push(
                    String::from_utf8(redactor.scrub_ending(first.into(), Ending::Cut)).unwrap(),
                );
            }
            for seen in seen {
                assert!(seen.starts_with("a:") && !seen.contains(['4', '9', '8']), "{seen}");
            }
        }
    }
}

#[test]
fn a_long_echo_is_held_back_over_many_pieces() {
    let secret = token(1, 20_000);
    for echo in [hex::encode(&secret), secret.clone()] {
        let pieces: Vec<_> = echo.as_bytes().chunks(1400).collect();
        let seen = streamed(&of_vault([secret.as_str()]), &pieces, Ending::Whole);
        assert_eq!(seen.trim_end_matches('*'), MARKER);
    }
}

#[test]
fn a_chance_start_is_released_and_a_telling_one_is_not() {
    let redactor =
        of_vault(["0000a9x7Kq2LmP", "password-for-the-db", "https://a.example.com/?key=k"]);
    for message in ["data: 0000a9x\n\n", "0000", "Enter your password", "https://a.example.com/"] {
        let mut scrubber = Scrubber::new(&redactor);
        assert_eq!(
            [scrubber.push(message.as_bytes()), scrubber.release()].concat(),
            message.as_bytes()
        );
        assert_eq!(redactor.scrub_ending(message.into(), Ending::Unsure), message.as_bytes());
    }
    let mut scrubber = Scrubber::new(&redactor);
    assert_eq!([scrubber.push(b"is 0000a9x"), scrubber.release()].concat(), b"is ");
    assert_eq!(scrubber.finish(Ending::Whole), b"0000a9x");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_secret_that_is_redacted_is_found_in_valid_json(secret in r#"[a-c1-3é"'\\:=;,&@/{}\[\] \n%]{6,40}"#) {
        prop_assume!(is_redacted(secret.as_bytes()));
        let left = scrubbed(&secret, &serde_json::json!({"echo": secret.trim()}).to_string());
        prop_assert_eq!(left, r#"{"echo":"[REDACTED]"}"#);
    }
}

#[test]
fn a_word_that_is_not_common_is_redacted_alone_and_in_a_url() {
    let redactor = Redactor::new([b"kxaqpeiwnza".as_slice(), b"postgresql://app:sunshine@db/x"]);
    assert_eq!(redactor.scrub_text("kxaqpeiwnza sunshine".into()), "[REDACTED] [REDACTED]");
    assert!(holds_weak_password(b"postgresql://app:1234@db/x"));
    assert!(is_setting("THEME", b"sunshine") && !is_setting("DB_PASSWORD", b"sunshine"));
}
