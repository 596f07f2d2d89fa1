#!/bin/sh
# The steps of vault*.toml: vault.sh STEP FOLDER [ARGUMENT...]
set -eu
step=$1
cd "$2"
shift 2
if [ "$step" = start ]; then
    echo "127.0.0.1:$1" >server
    echo "127.0.0.1:$2" >proxy
    echo "$3" >token
fi
# No command may reach a Vault of yours.
unset VAULT_AGENT_ADDR VAULT_PROXY_ADDR VAULT_NAMESPACE VAULT_HTTP_PROXY
VAULT_ADDR=http://$(cat server) VAULT_TOKEN=$(cat token)
export VAULT_ADDR VAULT_TOKEN

case $step in
start) # SERVER_PORT PROXY_PORT ROOT_TOKEN [PROXY_CONFIGURATION]
    vault server -dev -dev-no-store-token -dev-root-token-id="$3" -dev-listen-address="$(cat server)" >server.log &
    printf 'listener "tcp" { address = "%s", tls_disable = true }\n%s\n' "$(cat proxy)" "${4:-}" >proxy.hcl
    exec vault proxy -config=proxy.hcl
    ;;
ready) grep -q '^Unseal Key: ' server.log && vault status -address="http://$(cat proxy)" ;;
setup) # RECEIVER CREDENTIAL
    vault secrets enable kubernetes
    vault write kubernetes/config kubernetes_host="$1" service_account_jwt="$2" disable_local_ca_jwt=true
    vault write kubernetes/roles/drill allowed_kubernetes_namespaces='*' service_account_name=drill
    ;;
lock) vault operator seal ;;
unlock) vault operator unseal "$(sed -n 's/^Unseal Key: //p' server.log)" ;;
esac
