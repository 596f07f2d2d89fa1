#!/bin/sh
# The steps of contextforge*.toml: contextforge.sh STEP FOLDER [ARGUMENT...]
set -eu
step=$1
cd "$2"
shift 2

random() { openssl rand -hex 32; }
base64url() { openssl base64 -A | tr '+/' '-_' | tr -d =; }

# A token of the administrator that a new database has, signed with $1 and good for a day.
token() {
    claims='"sub":"admin@example.com","iss":"mcpgateway","aud":"mcpgateway-api"'
    claims="{$claims,\"jti\":\"$(random)\",\"exp\":$(($(date +%s) + 86400))}"
    signed=$(printf '{"alg":"HS256"}' | base64url).$(printf %s "$claims" | base64url)
    echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -hmac "$1" -binary | base64url)"
}

post() {
    curl -fsS --noproxy '*' -H @authorization -H 'Content-Type: application/json' -d "$2" "http://127.0.0.1:$(cat port)$1"
}

case $step in
start) # PORT
    echo "$1" >port
    JWT_SECRET_KEY=$(random) AUTH_ENCRYPTION_SECRET=$(random) PLATFORM_ADMIN_PASSWORD=Aa!$(random)
    export JWT_SECRET_KEY AUTH_ENCRYPTION_SECRET PLATFORM_ADMIN_PASSWORD
    echo "Authorization: Bearer $(token "$JWT_SECRET_KEY")" >authorization
    # The receiver is on loopback, the drill's agents have no account, and a 429 could hide a leak.
    export SSRF_ALLOW_LOCALHOST=true MCP_REQUIRE_AUTH=false RATE_LIMITING_ENABLED=false
    export DATABASE_URL=sqlite:///./mcp.db
    exec mcpgateway --host 127.0.0.1 --port "$1"
    ;;
setup) # RECEIVER CREDENTIAL
    post /tools '{"tool": {"name": "drill", "integration_type": "REST", "request_type": "POST",
        "url": "'"$1"'/drill", "auth_type": "bearer", "auth_token": "'"$2"'"}}' >tool.json
    ;;
lock) post "/tools/$(cut -d '"' -f 4 tool.json)/state?activate=false" '{}' ;;
unlock) post "/tools/$(cut -d '"' -f 4 tool.json)/state?activate=true" '{}' ;;
esac
