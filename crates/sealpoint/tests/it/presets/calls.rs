//! What each preset asks about.

use serde_json::json;

use super::asks;

#[test]
fn only_everyday_calls_go_unasked() {
    for (name, asking, silent) in [
        (
            "github",
            "PUT /repos/o/r/pulls/1/merge, PATCH /repos/o/r, \
             PATCH /repos/o/r/git/refs/heads/a/b, POST /orgs/a/hooks, POST /repos/a/b/releases, \
             POST /repos/a/b/transfer, POST /user/gpg_keys, POST /o/r.git/git-receive-pack, \
             POST /repos/o/r/releases/1/assets, POST /repos/o/r/issues?_method=PUT, \
             GET /repos/o/r/secret-scanning/alerts, GET /orgs/a/hooks, GET /admin/hooks, \
             GET /enterprises/e/actions/runners/downloads",
            "PUT /user/starred/a/b, POST /repos/o/r/issues, PATCH /repos/o/r/issues/1, \
             POST /repos/o/r/pulls, POST /o/r.git/git-upload-pack, \
             GET /repos/o/r/contents/src/hooks/a.ts",
        ),
        (
            "gitlab",
            "PUT /v4/projects/a%2Fb/merge_requests/1/merge, POST /v4/projects/1/invitations, \
             POST /v4/projects/1/remote_mirrors, POST /v4/projects/1/triggers, \
             GET /v4/projects/1/triggers, GET /v4/projects/a%2Fb/variables, \
             GET /v4/groups/1/variables/KEY, GET /v4/projects/1/variables.json, \
             GET /v4/admin/ci/variables",
            "POST /v4/projects/1/issues, POST /v4/projects/a%2Fb/merge_requests, \
             GET /v4/projects/1/repository/files/src%2Fhooks%2Fa.ts",
        ),
        (
            "gitlab-git",
            "POST /g/sub/r.git/git-receive-pack, GET /jwt/auth, \
             GET /api/v4/projects/1/terraform/state/a",
            "POST /g/r.git/git-upload-pack, PUT /g/sub/r.git/gitlab-lfs/objects/ab12/5",
        ),
        (
            "gitea",
            "POST /repos/o/r/hooks, POST /admin/users, POST /repos/o/r/pulls/1/merge, \
             GET /user/actions/runners/registration-token, GET /repos/o/r/hooks",
            "POST /repos/o/r/issues, GET /repos/o/r/pulls",
        ),
        (
            "forgejo",
            "POST /user/keys, GET /admin/runners/registration-token",
            "POST /repos/o/r/pulls",
        ),
        ("stripe", "POST /v1/refunds, GET /v1/apps/secrets/find", "GET /v1/charges"),
        (
            "slack",
            "GET /chat.delete, GET /conversations.invite, POST /admin.users.list, \
             GET /Files.Delete, GET /apps.auth.external.get",
            "POST /chat.postMessage, POST /conversations.history, GET /users.list",
        ),
        (
            "notion",
            "PATCH /v1/pages/1, POST /v1/pages/1/move",
            "POST /v1/search, PATCH /v1/blocks/1/children",
        ),
        (
            "openai",
            "POST /v1/fine_tuning/jobs, POST /v1/realtime/client_secrets",
            "POST /v1/responses",
        ),
        ("openrouter", "POST /v1/auth/keys, POST /v1/byok", "POST /v1/chat/completions"),
        (
            "anthropic",
            "POST /v1/messages/batches, POST /v1/tunnels/1/reveal_token",
            "POST /v1/messages",
        ),
        (
            "gemini",
            "POST /v1beta/models/m:predictLongRunning, POST /v1alpha/auth_tokens",
            "POST /v1beta/models/m:generateContent, POST /v1beta/openai/chat/completions",
        ),
        (
            "huggingface",
            "POST /api/models/o/r/commit/main, POST /api/buckets/o/b/batch, \
             DELETE /api/buckets/o/b, POST /api/spaces/o/r/hardware, \
             POST /api/spaces/o/r/duplicate, POST /api/repos/create, \
             GET /api/models/o/r/xet-write-token/main",
            "POST /v1/chat/completions, GET /api/models/o/r/xet-read-token/main, \
             POST /datasets/o/r/git-upload-pack",
        ),
        (
            "cloudflare",
            "POST /zones/1/purge_cache, POST /user/tokens, GET /accounts/1/cfd_tunnel/2/token",
            "GET /zones/1/dns_records, POST /pages/assets/upload",
        ),
        (
            "supabase",
            "POST /v1/projects/p/database/query, GET /v1/projects/p/api-keys, \
             GET /v1/branches/b",
            "GET /v1/projects/p",
        ),
        (
            "digitalocean",
            "POST /v2/droplets, GET /v2/kubernetes/clusters/1/kubeconfig, GET /v2/databases",
            "GET /v2/droplets",
        ),
        ("vercel", "POST /v13/deployments, GET /v10/projects/p/env", "GET /v6/deployments"),
        (
            "sentry",
            "POST /organizations/o/members/, GET /projects/o/p/keys/",
            "GET /organizations/o/issues/",
        ),
        ("resend", "POST /emails, GET /webhooks/1", "GET /emails/1"),
    ] {
        for (calls, expected) in [(asking, true), (silent, false)] {
            for (method, path) in calls.split(", ").map(|call| call.split_once(' ').unwrap()) {
                let asked = asks(name, json!({"method": method, "path": path}));
                assert_eq!(asked, expected, "{name}: {method} {path}");
            }
        }
    }
}
