//! The variables that make tools use the proxy, trust it, and start without a token.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Shared, java, stand_in};

pub const USER: &str = "sp";
const PROXY: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "CARGO_HTTP_PROXY",
    stand_in::PROXY_VARIABLE,
];
const TRUST: [&str; 10] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "PIP_CERT",
    "npm_config_cafile",
    "DENO_CERT",
];
/// These would lead a request past the proxy.
const REMOVED: [&str; 6] =
    ["NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy", "npm_config_noproxy", "GIT_SSH"];
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn proxy_url(shared: &Shared, port: u16) -> String {
    format!("http://{USER}:{}@127.0.0.1:{port}", shared.password)
}

pub fn variables(
    shared: &Shared,
    port: u16,
    folder: &Path,
    program: &Path,
) -> io::Result<Vec<(String, Option<OsString>)>> {
    let bundle = folder.join("ca-bundle.pem");
    let trusted = shared.authority.pem() + &trusted_before();
    fs::write(&bundle, &trusted)?;
    let url = proxy_url(shared, port);
    let program = program.to_string_lossy();
    let for_shell = shlex::try_join([&*program, stand_in::COMMAND]).map_err(io::Error::other)?;
    // rsync splits its command without a shell, and takes a doubled quote for a literal one.
    let for_rsync = format!("'{}' {}", program.replace('\'', "''"), stand_in::COMMAND);

    // First, so that no placeholder can take the place of a variable below.
    let routes = shared.daemon.routes().unwrap_or_default();
    let placeholders = routes.all.iter().flat_map(|route| {
        route.placeholders.iter().map(|it| (it.variable.as_str(), it.value(&route.name).into()))
    });
    let fixed = [
        ("NODE_USE_ENV_PROXY", "1".into()),
        (java::OPTIONS_VARIABLE, java::options(port, folder, &trusted)?.into()),
        ("SYSTEM_WGETRC", wget_settings(folder, &bundle)?.into()),
        ("GIT_HTTP_PROXY_AUTHMETHOD", "basic".into()),
        ("GIT_SSH_COMMAND", for_shell.into()),
        ("GIT_SSH_VARIANT", "ssh".into()),
        ("RSYNC_RSH", for_rsync.into()),
        ("PATH", stand_in::search_path(folder, Path::new(&*program))?),
    ];
    let set = placeholders
        .chain(PROXY.map(|name| (name, OsString::from(&url))))
        .chain(TRUST.map(|name| (name, bundle.clone().into())))
        .chain(fixed);
    let set = set.map(|(name, value)| (name.to_owned(), Some(value)));
    Ok(set.chain(REMOVED.map(|name| (name.to_owned(), None))).collect())
}

/// wget with GnuTLS has no variable for certificates, so it gets the system's settings and one more.
fn wget_settings(folder: &Path, bundle: &Path) -> io::Result<PathBuf> {
    let system = fs::read_to_string("/etc/wgetrc").unwrap_or_default();
    let file = folder.join("wgetrc");
    fs::write(&file, format!("{system}\nca_certificate = {}\n", bundle.display()))?;
    Ok(file)
}

/// The certificates that tools trusted without us, and nothing else that their files hold.
fn trusted_before() -> String {
    let named = TRUST.iter().filter_map(std::env::var_os).map(PathBuf::from);
    let system = SYSTEM_ROOTS.iter().map(PathBuf::from).find(|file| file.is_file());
    let files: BTreeSet<_> = named.chain(system).filter(|file| file.is_file()).collect();
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let mut bodies = BTreeSet::new();
    for pem in files.iter().filter_map(|file| fs::read(file).ok()) {
        for rest in String::from_utf8_lossy(&pem).split(begin).skip(1) {
            bodies.extend(rest.split_once(end).map(|(body, _)| body.to_owned()));
        }
    }
    bodies.iter().map(|body| format!("{begin}{body}{end}\n")).collect()
}
