#!/bin/sh
# The steps of mcp-proxy.toml and mcp-remote.toml: sealpoint.sh STEP FOLDER [ARGUMENT...]
set -eu
step=$1
cd "$2"
shift 2
export SP_HOME="$PWD/home"

owner() { sp --passphrase-file passphrase "$@"; }

case $step in
start) # PORT
    (umask 077 && head -c 24 /dev/urandom | base64 >passphrase)
    owner init >/dev/null
    owner unlock
    exec mcp-proxy --host 127.0.0.1 --port "$1" -- sp mcp --home "$SP_HOME"
    ;;
setup) # RECEIVER CREDENTIAL
    printf %s "$2" | owner secret set drill
    owner action add http drill --url "$1" --secret drill
    # Sealpoint sees one agent, the bridge, whoever calls through it.
    owner trust add mcp-proxy
    ;;
lock) sp lock ;;
unlock) owner unlock ;;
restart)
    sp stop
    sp daemon >daemon.log 2>&1 &
    until sp status --json | grep -q '"locked"'; do sleep 0.1; done
    ;;
journal) owner journal activity --json ;;
verify) sp audit verify ;;
teardown) sp stop ;;
esac
