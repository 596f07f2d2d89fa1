# shellcheck shell=sh
# What the other scripts need, and how they get it. Sourced from the repository's root.
# Everything is installed inside the repository, so nothing here needs root.

die() {
    echo "$0: $1" >&2
    exit 2
}

need() {
    command -v "$1" >/dev/null || die "$1 is missing. $2"
}

need_rust() {
    # A shell that was open while rustup was installed doesn't have it on its PATH yet.
    command -v cargo >/dev/null || PATH="${CARGO_HOME:-${HOME:-}/.cargo}/bin:$PATH"
    need cargo "Install Rust 1.95 or later from https://rustup.rs."
    need cc "Install a C compiler (Debian: apt install build-essential)."
}

clients=tests/clients

# Installs the Node packages of the SDK clients, unless they are those of the lock file already.
need_node_packages() {
    need node "Install Node.js 20.19 or later."
    need npm "Install npm, which comes with Node.js."
    node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2019 ? 1 : 0)' ||
        die "Node.js $(node --version) is too old. Install 20.19 or later."
    cmp -s $clients/package-lock.json $clients/node_modules/.installed && return
    (cd $clients && npm ci --include=dev --no-audit --no-fund)
    cp $clients/package-lock.json $clients/node_modules/.installed
}

# Installs oidc-provider, the MCP conformance suite and moto, apart from the SDKs whose versions they
# would constrain.
need_credential_servers() {
    clients=$clients/credentials
    need_node_packages
    need_python_packages requirements.txt
    clients=${clients%/credentials}
}

# Installs the published MCP servers that are compared before and after adoption.
need_published_servers() {
    clients=$clients/servers
    need_node_packages
    need_python_packages requirements.txt
    clients=${clients%/servers}
}

# Installs the requirements file $1 into the SDK clients' virtual environment, unless it is there.
# $2 is an option for pip.
need_python_packages() {
    if ! $clients/.venv/bin/python -c 'import pip' 2>/dev/null; then
        need python3 "Install Python 3.11 or later."
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            die "$(python3 --version) is too old. Install 3.11 or later."
        python3 -m venv --clear $clients/.venv ||
            die "Python can't make a virtual environment (Debian: apt install python3-venv)."
    fi
    cmp -s "$clients/$1" "$clients/.venv/$1" && return
    $clients/.venv/bin/python -m pip install --quiet --disable-pip-version-check ${2:+"$2"} -r "$clients/$1"
    cp "$clients/$1" "$clients/.venv/$1"
}

tools=$PWD/target/tools

# Uses the system's program $1, or unpacks the Debian packages after it under target/, with the libraries
# that they lack. Unpacking, unlike installing, needs no root, adds no account and starts no service.
need_debian() {
    case :$PATH: in
    *":$tools/usr/bin:"*) ;;
    *) PATH=$PATH:/usr/sbin:$tools/usr/sbin:$tools/usr/bin ;;
    esac
    program=$1
    shift
    command -v "$program" >/dev/null && return
    command -v apt-get >/dev/null || die "$program is missing. Install $*."
    mkdir -p "$tools/apt/lists/partial"
    (
        cd "$tools/apt" || exit
        apt() { apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" "$@"; }
        # One unreachable source fails the update; the download shows whether that matters.
        apt update || true
        libraries=$(apt --simulate --no-install-recommends install "$@" |
            awk '$1 == "Inst" && $2 ~ /^lib/ && $3 !~ /^\[/ { print $2 }')
        # shellcheck disable=SC2086 # A list of names.
        apt download "$@" $libraries || exit
        for package in *.deb; do dpkg-deb --extract "$package" "$tools" && rm "$package" || exit; done
    ) || die "$program is missing, and apt could not fetch it. Install $*."
}

need_openssh() {
    unshare --map-root-user --mount unshare --map-user=1000 true ||
        die "The SSH tests need util-linux 2.35 or later, and unprivileged user namespaces."
    need_debian sshd openssh-server openssh-client
}

# What the tests of `sp key` drive.
need_key_holders() {
    need_debian swtpm swtpm swtpm-libs
    need_debian tpm2 tpm2-tools libtss2-tcti-swtpm0
    need_debian age age
}

# What the tests of the consoles and the desktop drive.
need_screens() {
    need_debian tmux tmux
    need_debian dbus-daemon dbus-daemon
    need_debian chromium chromium chromium-common
    need_debian firefox-esr firefox-esr
}

# What the tests of `sp run` drive. What the system lacks, and a Node.js whose fetch takes a proxy,
# come from conda-forge.
need_proxied_tools() {
    need curl "Install curl."
    need git "Install git."
    need openssl "Install OpenSSL."
    need_debian squid squid squid-common
    need_python_packages requirements-run.txt
    clients=$clients/aws
    need_python_packages requirements.txt
    clients=${clients%/aws}
    conda=$PWD/target/tools/conda
    mkdir -p "$conda"
    packages=
    want nodejs=24 node -e 'process.exit(parseInt(process.versions.node) < 24 ? 1 : 0)'
    want rsync rsync --version
    want gh gh --version
    want wget wget --version
    want go-nocgo go version
    want "python=3.13 pip" python3.13 -m pip --version
    want openjdk javac -version
    want maven mvn -version
    [ -n "$packages" ] || return 0
    command -v micromamba >/dev/null ||
        die "the tests of sp run need$packages. Install those under /usr, or micromamba."
    if [ -d "$conda/conda-meta" ]; then verb=install; else verb=create && rmdir "$conda"; fi
    # shellcheck disable=SC2086 # A list of names.
    micromamba $verb --quiet --yes --root-prefix "$PWD/target/tools/mamba" --prefix "$conda" \
        --override-channels --channel conda-forge $packages
}

# Adds $1 to the packages, unless the command after it works from a folder that a sandbox can read.
want() {
    package=$1
    shift
    env PATH="$conda/bin:/usr/local/bin:/usr/bin:/bin" "$@" >/dev/null 2>&1 ||
        packages="$packages $package"
}

# Installs Gitea and ntfy from conda-forge, unless they are there.
need_servers() {
    servers=$tools/servers
    [ -x "$servers/bin/gitea" ] && [ -x "$servers/bin/ntfy" ] && return
    need micromamba "The tests get Gitea and ntfy with it. Install it, or link those two into $servers/bin."
    rm -rf "$servers"
    micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$servers" \
        --override-channels --channel conda-forge gitea ntfy
}

# Installs the Claude Code, Codex and Gemini command lines, which the tests run without a network.
need_agents() {
    unshare --map-root-user --net true ||
        die "The tests of sp setup need util-linux, and unprivileged user namespaces."
    clients=$clients/agents
    need_node_packages
    clients=${clients%/agents}
}

# Installs the programs that the files in targets/ drill: ContextForge, mcp-proxy, mcp-remote and Vault.
need_gateways() {
    clients=$clients/gateways
    need_node_packages
    # The tests import a small part of these packages.
    need_python_packages requirements.txt --no-compile
    clients=${clients%/gateways}
    [ -x "$tools/vault/bin/vault" ] && return
    need micromamba "The tests get Vault with it. Install it, or link Vault 2.0.1 into $tools/vault/bin."
    rm -rf "$tools/vault"
    micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/vault" \
        --override-channels --channel conda-forge vault=2.0.1
}

# Installs the secret managers that need_gateways and need_proxied_tools don't: pass and sops.
need_secret_managers() {
    need_debian gpg gpg gpgconf
    need_debian gpg-agent gpg-agent
    need_debian pass pass
    [ -x "$tools/sops/bin/sops" ] && return
    need micromamba "The tests get sops with it. Install it, or link sops into $tools/sops/bin."
    rm -rf "$tools/sops"
    micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/sops" \
        --override-channels --channel conda-forge go-sops
}

# Installs Kubernetes' API server and etcd, which issue the tests' service-account tokens.
need_kubernetes() {
    [ -x "$tools/kubernetes/bin/kube-apiserver" ] && [ -x "$tools/kubernetes/bin/etcd" ] && return
    need micromamba "The tests get kube-apiserver and etcd with it. Install it, or link those two into $tools/kubernetes/bin."
    rm -rf "$tools/kubernetes"
    # The dependencies are a node's programs, which no test runs.
    micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/kubernetes" \
        --override-channels --channel conda-forge --no-deps kubernetes-server=1.34 etcd=3.4
}

# Uses Debian's PostgreSQL if that is installed, or else conda-forge's. The tests start it themselves.
need_postgres() {
    need_debian haproxy haproxy
    need_debian pgbouncer pgbouncer
    for initdb in /usr/lib/postgresql/*/bin/initdb "$tools/postgres/bin/initdb"; do
        [ -x "$initdb" ] && return
    done
    need micromamba "The tests get PostgreSQL with it. Install it, or Debian's postgresql."
    rm -rf "$tools/postgres" "$tools/postgres-template"
    micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/postgres" \
        --override-channels --channel conda-forge postgresql
}

# Uses the system's cargo-deny, or else conda-forge's, or else builds one under target/.
need_cargo_deny() {
    PATH=$PATH:$tools/deny/bin
    command -v cargo-deny >/dev/null && return
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/deny" \
            --override-channels --channel conda-forge cargo-deny=0.19
    else
        cargo install --locked --debug --root "$tools/deny" cargo-deny@0.19.0
    fi
}
