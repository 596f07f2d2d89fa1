use super::*;

const TOKENS: Classifier = Classifier::new(Path::exists);

/// The lines of `table`, each a `NAME=value`, whose kind is not among `expected`.
fn others<'a>(table: &'a str, expected: &[Kind]) -> Vec<&'a str> {
    let is_other = |line: &&str| {
        let (name, value) = line.split_once('=').unwrap();
        !expected.contains(&TOKENS.kind(name, value))
    };
    table.trim().lines().map(str::trim).filter(is_other).collect()
}

#[test]
fn a_credential_is_known_by_its_name_or_its_shape() {
    let table = r#"
        GITHUB_PERSONAL_ACCESS_TOKEN=x
        apiKey=short
        PGPASSWORD=hunter2
        API_KEY_2=short
        STRIPE_KEY_PROD=short
        AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE
        AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMIK7MDENGbPxRfiCYEXAMPLEKEY12
        DATABASE_URL=postgres://app:hunter2@db/app
        DATABASE_URL=postgres://app:hun/ter#2@db/app
        REDIS_URL=redis://:hunter2@cache:6379
        MYSQL=app:hunter2@tcp(db:3306)/app
        CONNECTION=Server=db;User Id=app;Password=hunter2
        CONNECTION=jdbc:sqlserver://db;password=hunter2
        CONNECTION=host=db password=hunter2
        OPENAPI_MCP_HEADERS={"Authorization": "Bearer abc"}
        GIT_CONFIG_VALUE_0=Authorization: Basic abc
        JAVA_OPTS=-Xmx2g -Ddb.password=hunter2
        HOOK_URL=https://example.com/hook/9f8e7d6c5b4a39281706f5e4
        ACCOUNT={"uri": "https://example.com", "k": "-----BEGIN PRIVATE KEY-----"}
        ACCOUNT={"uri":"https://example.com","k":"9f8e7d6c5b4a39281706f5e4"}
        STORAGE=AccountKey=abc;BlobEndpoint=https://example.com
        MODEL=ghp_abcdefghijklmnopqrstuvwxyzabcdefghij
        BLOB=c2VhbHBvaW50IHRlc3QgdmFsdWUgMQ=="#;
    assert_eq!(others(table, &[Kind::Credential]), [""; 0]);
}

#[test]
fn what_is_not_plainly_a_setting_counts_as_a_token() {
    let table = "
        X=123e4567-e89b-12d3-a456-426614174000
        VAULT_SECRET_ID=123e4567-e89b-12d3-a456-426614174000
        ACME=Zx81kq0PpL
        ACME=hunter2
        ACME=qzkxvbnwplrt
        ACME=fudevgabzcxr
        ACME=KdhQweLpzMx
        ACME=correct-horse-battery-staple
        ACME=abcd efgh ijkl mnop
        ACME=7Q2M-X9KD-44TZ
        ACME=48151623421234567
        ACME=p@ss!word
        ACME=plainlookingvalue-42
        CUSTOMER_ID=Zx81kq0PpL
        X-Tenant=Zx81kq0PpL
        SERVER_URL=https://example.com/s/Zx81kq0PpL/mcp
        SERVER_URL=https://example.com/mcp?c=Zx81kq0PpL";
    assert_eq!(others(table, &[Kind::Unknown, Kind::Credential]), [""; 0]);
}

#[test]
fn a_setting_is_no_token() {
    let table = r#"
        MAX_TOKENS=4096
        MAX_TOKEN=4096
        TOKENIZERS_PARALLELISM=false
        JWT_EXPIRES_IN=7d
        REDIS_PASSWORD=null
        DB_CONNECTION=postgresql
        BACKEND=elasticsearch
        UPSTREAM=localhost
        KEYTIMEOUT=20
        GIT_AUTHOR_NAME=Ada King Lovelace
        GIT_AUTHOR_NAME=Zoë Müller
        GIT_AUTHOR_EMAIL=ada.lovelace@example.com
        GIT_CONFIG_KEY_0=user.name
        GITHUB_SHA=9f8e7d6c5b4a39281706f5e49f8e7d6c5b4a3928
        TENANT_ID=123e4567-e89b-12d3-a456-426614174000
        SLACK_TEAM_ID=T04AB7C9XYZ
        USE_AUTH=true
        AUTH_MODE=oauth
        GOOGLE_APPLICATION_CREDENTIALS=/etc/google.json
        PASSWORD_STORE_DIR=/home/ada/store
        TOKEN_URL=https://example.com/oauth/token?v=2
        Authorization=Bearer ${TOKEN}
        MODEL=some-model-name-4-20250514
        LLM=meta-llama/Llama-3.1-8B-Instruct
        FALLBACK=gpt-4o-mini
        WHERE=ap-southeast-2
        UPSTREAM=db-7f3a9c2e.internal.example.com:5432
        BIND=127.0.0.1:8080
        DATABASE_URL=postgres://app@localhost:5432/app_development
        DATABASE_URL=sqlite:///tmp/app.db
        REGISTRY=https://example.com:8443/@scope/name
        NODE_ENV=production
        DEBUG=app:*
        RUST_LOG=info,hyper=warn
        LC_ALL=en_US.UTF-8
        TZ=America/Los_Angeles
        TERM=xterm-256color
        COLORTERM=truecolor
        LESS=-R -F
        PATH=/usr/bin:/nix/store/9f8e7d6c5b4a39281706f5e4-git/bin.d
        LS_COLORS=rs=0:di=01;34:*.tar=01;31:*.key=00;90:
        CFLAGS=-O2 -march=x86-64-v3
        NODE_OPTIONS=--max-old-space-size=4096
        GITHUB_TOOLSETS=repos,issues,pull_requests
        Accept=application/json, text/event-stream
        Notion-Version=2022-06-28
        User-Agent=my-client/1.2 (linux)
        X-Team=blue
        LIMITS={"retries": 3, "mode": "fast"}"#;
    assert_eq!(others(table, &[Kind::Setting]), [""; 0]);
}

fn tokens_in(command: &str) -> Vec<usize> {
    TOKENS.in_arguments(&command.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
}

#[test]
fn arguments_are_judged_with_the_flag_before_them() {
    let command = "npx -y @scope/server@1.2.3 --api-key abc --token=abc --port 80 -e KEY=abc \
                   postgres://a:b@db https://example.com/mcp --password a:b --no-auth --quiet \
                   Zx81kq0PpL --acme=hunter2 --acme hunter2";
    assert_eq!(tokens_in(command), [4, 5, 9, 10, 13, 16, 17, 19]);
}

#[test]
fn the_usual_ways_to_start_a_server_hold_no_token() {
    for command in [
        "npx -y @modelcontextprotocol/server-filesystem /home/ada/Desktop ~/src",
        "npx --yes @upstash/context7-mcp@latest --transport stdio",
        "npx @playwright/mcp@0.0.41 --browser chromium --viewport-size=1280x720",
        "npx --quiet mcp-remote https://mcp.example.com/v1/sse --header Authorization:${AUTH}",
        "uvx awslabs.aws-documentation-mcp-server@latest",
        "uvx --python 3.12 --from git+https://example.com/ada/tool.git@main start-mcp-server",
        "uvx mcp-server-time --local-timezone=Europe/Berlin",
        "uv --directory /srv/weather run weather.py",
        "python3 -m mcp_server_git --repository /srv/repo",
        "deno run -A npm:some-server@2",
        "docker run -i --rm -e GITHUB_PERSONAL_ACCESS_TOKEN ghcr.io/github/github-mcp-server:v0.5",
        "docker run --rm --mount type=bind,src=/srv/a,dst=/projects/a -v data:/data mcp/k8s",
    ] {
        assert_eq!(tokens_in(command), [0; 0], "{command}");
    }
}
