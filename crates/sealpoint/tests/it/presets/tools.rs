//! The vendors' own tools under `sp run`: what they find in their variables, and where they put it.

use sealpoint_testkit::{Home, Receiver, SECRET, with_tools};

#[test]
fn placeholders_look_like_their_tokens_and_work_where_tools_put_them() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let ca = receiver.ca_file().unwrap();
    home.set_secret("key", "sk_test_4f9c1e7a7Hq2LmP0vRz7Y");
    for name in ["cloudflare", "gemini", "gitlab", "stripe", "supabase"] {
        let secret = if name == "stripe" { "key" } else { "token" };
        let url = format!("{}/{name}", receiver.url());
        home.owner(&["action", "add", name, "--secret", secret, "--url", &url, "--ca"])
            .arg(ca)
            .ok();
    }
    let run = |script: &str| {
        let start =
            format!("set -e; U={}; c() {{ curl -fsS -o /dev/null \"$@\"; }}", receiver.url());
        with_tools(home.sp(&["run", "--", "sh", "-c", &format!("{start}\n{script}")])).ok().stdout
    };
    let said = run("echo $STRIPE_API_KEY
        echo $SUPABASE_ACCESS_TOKEN | grep -Eq '^sbp_[a-f0-9]{40}$'
        c --oauth2-bearer $SUPABASE_ACCESS_TOKEN $U/supabase/v1/projects
        c --oauth2-bearer $CLOUDFLARE_API_TOKEN $U/cloudflare/client/v4/zones
        c --oauth2-bearer issued --json {} $U/cloudflare/client/v4/pages/assets/upload
        c --oauth2-bearer $GEMINI_API_KEY --json {} $U/gemini/v1beta/openai/chat/completions
        c \"$U/gemini/v1beta/models?key=$GEMINI_API_KEY&pageSize=1\"
        c --oauth2-bearer $GITLAB_TOKEN $U/gitlab/api/v4/user
        ! c $U/supabase/v1/projects?copy=$SUPABASE_ACCESS_TOKEN");
    assert!(said.starts_with("sk_test_sealpointplaceholder"), "{said}");
    let sent = receiver.requests();
    let credentials = sent.iter().map(|request| {
        let names = ["authorization", "x-goog-api-key", "private-token"].into_iter();
        let found = names.filter_map(|name| Some(format!("{name}: {}", request.header(name)?)));
        found.collect::<String>().replace(SECRET, "KEY")
    });
    let bearer = "authorization: Bearer KEY";
    let issued = "authorization: Bearer issued";
    assert_eq!(
        credentials.collect::<Vec<_>>(),
        [bearer, bearer, issued, bearer, "x-goog-api-key: KEY", "private-token: KEY"]
    );
    assert_eq!(sent[4].target, "/gemini/v1beta/models?pageSize=1");

    home.set_secret("key", "rk_live_4f9c1e7a7Hq2LmP0vRz7Y");
    assert!(run("echo $STRIPE_API_KEY").starts_with("rk_live_sealpointplaceholder"));
}
