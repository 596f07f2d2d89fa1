//! Where a cluster's database is: a URL as libpq reads it, but without a password.
//!
//! No message quotes a value, since a mistyped URL may have its password anywhere.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sealpoint_core::limits::KIB;
use sealpoint_core::name::Invalid;
use sealpoint_core::text;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::password;

const URL_BYTES: usize = 8 * KIB;
const HOSTS: usize = 8;
const CONNECT_WAIT: Duration = Duration::from_secs(3);
const LONGEST_CONNECT_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKETS: &str = "/var/run/postgresql";

const FILES: [&str; 4] = ["passfile", "sslrootcert", "sslcert", "sslkey"];
const TEXTS: [&str; 8] = [
    "host",
    "hostaddr",
    "port",
    "user",
    "dbname",
    "options",
    "application_name",
    "connect_timeout",
];
const CHOICES: [(&str, &[&str]); 5] = [
    ("sslmode", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    ("ssl", &["true"]),
    ("channel_binding", &["disable", "prefer", "require"]),
    ("target_session_attrs", &["any", "read-write", "primary"]),
    ("gssencmode", &["disable", "prefer"]),
];
/// Sealpoint has values of its own for these.
const IGNORED: [&str; 7] = [
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "tcp_user_timeout",
];
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b',');

/// A PostgreSQL URL without a password, in which every path is absolute.
#[derive(Clone, Debug)]
pub struct Address {
    url: String,
    /// By libpq's names. None is empty.
    settings: BTreeMap<String, String>,
    pub(crate) hosts: Vec<Host>,
    /// For each address of each host.
    pub(crate) connect_wait: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// `hostaddr`, which is connected to in place of the name.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn socket(&self) -> Option<PathBuf> {
        let is_folder = self.ip.is_none() && self.name.starts_with('/');
        is_folder.then(|| Path::new(&self.name).join(format!(".s.PGSQL.{}", self.port)))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", text::line(&self.name), self.port)
    }
}

impl Address {
    /// The files with which this machine proves who it is.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        password::files(self).into_iter().chain(self.get("sslkey").map(PathBuf::from)).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// `passfile` is added to a URL that names none.
    fn read(url: &str, passfile: Option<String>) -> Result<Self, Invalid> {
        let url = url.trim();
        let rest = url.strip_prefix("postgresql://").or_else(|| url.strip_prefix("postgres://"));
        let rest = rest.filter(|_| url.len() <= URL_BYTES);
        let rest =
            rest.ok_or_else(|| wrong("is not of the form postgres://USER@HOST:PORT/NAME"))?;
        let before_path = rest.split('/').next().unwrap_or_default();
        if before_path.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) {
            return Err(has_password());
        }
        let (head, query) = url.split_once('?').unwrap_or((url, ""));
        let mut settings = read_head(head.split_once("://").unwrap_or_default().1)?;
        let mut pairs = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = read_pair(pair)?;
            pairs.push(format!("{name}={}", utf8_percent_encode(&value, ESCAPED)));
            let is_jdbc = name == "ssl";
            let pair = if is_jdbc { ("sslmode".into(), "require".into()) } else { (name, value) };
            settings.extend([pair]);
        }
        settings.retain(|_, value| !value.is_empty());
        if let Some(file) = passfile.filter(|_| !settings.contains_key("passfile")) {
            let file = absolute(&file)?;
            pairs.push(format!("passfile={}", utf8_percent_encode(&file, ESCAPED)));
            settings.insert("passfile".into(), file);
        }
        if settings.contains_key("sslcert") != settings.contains_key("sslkey") {
            return Err(wrong("has only one of sslcert and sslkey; give both"));
        }
        let seconds = settings.get("connect_timeout").map(|it| it.parse::<u64>()).transpose();
        let connect_wait = match seconds {
            Ok(None | Some(0)) => CONNECT_WAIT,
            Ok(Some(seconds)) => Duration::from_secs(seconds).min(LONGEST_CONNECT_WAIT),
            Err(_) => return Err(wrong("needs a number of seconds for connect_timeout")),
        };
        let mark = if pairs.is_empty() { "" } else { "?" };
        let url = format!("{head}{mark}{}", pairs.join("&"));
        Ok(Self { url, hosts: hosts(&settings)?, settings, connect_wait })
    }
}

fn wrong(why: &str) -> Invalid {
    Invalid(format!("the database's URL {why}"))
}

fn has_password() -> Invalid {
    wrong(
        "holds a password; leave it out, put HOST:PORT:DATABASE:USER:PASSWORD in a file with mode \
         600, and name that in PGPASSFILE",
    )
}

fn decoded(part: &str) -> Result<String, Invalid> {
    let text = percent_decode_str(part).decode_utf8().ok();
    let text = text.filter(|text| !text.contains(char::is_control));
    Ok(text.ok_or_else(|| wrong("holds something that is not text; check each %"))?.into_owned())
}

fn absolute(path: &str) -> Result<String, Invalid> {
    // No shell expands a tilde inside a URL.
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = std::path::absolute(in_home.unwrap_or_else(|| path.into())).ok();
    let path = path.and_then(|path| path.into_os_string().into_string().ok());
    path.ok_or_else(|| wrong("has a path that can't be made absolute; give it in full"))
}

/// `USER@HOST:PORT,HOST:PORT/NAME`, of which each part may be missing.
fn read_head(head: &str) -> Result<BTreeMap<String, String>, Invalid> {
    let (authority, name) = head.split_once('/').unwrap_or((head, ""));
    if name.contains('@') {
        // What a password with a slash leaves.
        return Err(if authority.contains(':') && !authority.contains('@') {
            has_password()
        } else {
            wrong("has an @ in the database's name; write it as %40")
        });
    }
    let (user, places) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for place in places.split(',') {
        let (host, port) = match place.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
            None => place.split_once(':').unwrap_or((place, "")),
        };
        hosts.push(host);
        ports.push(port);
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("host", &*hosts), ("port", &*ports), ("dbname", name)];
    parts.into_iter().map(|(name, part)| Ok((name.to_owned(), decoded(part)?))).collect()
}

fn read_pair(pair: &str) -> Result<(String, String), Invalid> {
    let (name, value) = pair.split_once('=').ok_or_else(|| wrong("has a parameter without ="))?;
    let (name, value) = (decoded(name)?, decoded(value)?);
    let choices = CHOICES.iter().find(|(known, _)| *known == name).map(|(_, choices)| *choices);
    let value = match (name.as_str(), choices) {
        ("password", _) => return Err(has_password()),
        ("sslpassword", _) => return Err(wrong("holds sslpassword; give a key that needs none")),
        (_, Some(choices)) if choices.contains(&value.as_str()) => value,
        (_, Some(choices)) => {
            return Err(wrong(&format!("needs one of these for {name}: {}", choices.join(", "))));
        }
        ("sslrootcert", _) if value == "system" => value,
        ("host", _) => {
            let whole =
                |host: &str| if host.contains('/') { absolute(host) } else { Ok(host.into()) };
            value.split(',').map(whole).collect::<Result<Vec<_>, _>>()?.join(",")
        }
        (name, _) if FILES.contains(&name) && !value.is_empty() => absolute(&value)?,
        (name, _) if FILES.iter().chain(&TEXTS).chain(&IGNORED).any(|it| *it == name) => value,
        (name, _) => {
            let name = text::quoted(name);
            return Err(wrong(&format!("has the parameter {name}, which sp lacks; leave it out")));
        }
    };
    Ok((name, value))
}

fn hosts(settings: &BTreeMap<String, String>) -> Result<Vec<Host>, Invalid> {
    let [names, ips, ports] = ["host", "hostaddr", "port"]
        .map(|name| settings.get(name).map_or_else(Vec::new, |all| all.split(',').collect()));
    let count = names.len().max(ips.len()).max(1);
    if count > HOSTS {
        return Err(wrong(&format!("has more than {HOSTS} hosts; leave some out")));
    }
    let fits = |list: &[&str]| list.is_empty() || list.len() == count;
    if !fits(&names) || !fits(&ips) || !fits(&ports) && ports.len() != 1 {
        return Err(wrong("needs as many ports, and as many of hostaddr, as it has hosts"));
    }
    let host = |at: usize| {
        let [name, ip, port] = [names.get(at), ips.get(at), ports.get(at).or(ports.first())]
            .map(|part| part.copied().filter(|part| !part.is_empty()));
        let port = port.map_or(Some(DEFAULT_PORT), |it| it.parse().ok().filter(|it| *it != 0));
        Ok(Host {
            name: name.or(ip).unwrap_or(DEFAULT_SOCKETS).to_owned(),
            ip: (ip.map(str::parse::<IpAddr>).transpose())
                .map_err(|_| wrong("needs an IP address for hostaddr"))?,
            port: port
                .ok_or_else(|| wrong("needs a port from 1 to 65535 after the host's colon"))?,
        })
    };
    (0..count).map(host).collect()
}

/// As its owner gives it. It keeps the file that `PGPASSFILE` names, for processes without that variable.
impl FromStr for Address {
    type Err = Invalid;

    fn from_str(url: &str) -> Result<Self, Invalid> {
        Self::read(url, std::env::var(password::VARIABLE).ok().filter(|file| !file.is_empty()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.url)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.url)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&String::deserialize(deserializer)?, None).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_as_libpq_reads_them() {
        for (url, hosts) in [
            ("postgresql://", "/var/run/postgresql port 5432"),
            ("postgres://u@a:1,[::1],b:3/d", "a port 1, ::1 port 5432, b port 3"),
            ("postgres://%2Frun%2Fpg/d", "/run/pg port 5432"),
            ("postgres://a:1/d?host=/run/pg,b&port=7", "/run/pg port 7, b port 7"),
            ("postgres:///d?hostaddr=192.0.2.1", "192.0.2.1 port 5432"),
        ] {
            let address = Address::read(url, None).unwrap();
            let read: Vec<_> = address.hosts.iter().map(Host::to_string).collect();
            assert_eq!((read.join(", "), address.to_string()), (hosts.into(), url.into()));
        }
    }

    #[test]
    fn paths_become_absolute_and_survive_being_stored() {
        let given = Address::read("postgres://a/d?sslrootcert=a%26b", Some("p w".into())).unwrap();
        let stored = Address::read(&given.to_string(), None).unwrap();
        let here = std::env::current_dir().unwrap();
        assert_eq!(stored.get("sslrootcert"), here.join("a&b").to_str());
        assert_eq!(stored.get("passfile"), here.join("p w").to_str());
    }

    #[test]
    fn no_refusal_repeats_a_password() {
        for url in [
            "postgres://u:hunter2@a/d",
            "postgres://u:1/hunter2@a/d",
            "postgres://u:1?hunter2=@a/d",
            "postgres://u:x@hunter2@a/d",
            "postgres://u:hunter2",
            "postgres://a/d?pass%77ord=hunter2",
            "postgres://a/d?sslpassword=hunter2",
            "host=a password=hunter2",
        ] {
            assert!(!Address::read(url, None).unwrap_err().0.contains("hunter2"), "{url}");
        }
    }
}
