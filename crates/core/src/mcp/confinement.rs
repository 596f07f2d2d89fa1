//! The sandbox of a local server.

use serde::{Deserialize, Serialize};

use crate::action::within_bounds;
use crate::http::base::Origin;
use crate::name::Invalid;
use crate::text;

/// What a server in the sandbox gets beyond its folder, as the flags of `sp run` name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub pass_host: Vec<String>,
    pub pass_port: Vec<String>,
}

impl Confinement {
    /// Each flag's name with one value.
    pub fn flags(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let lists = [
            ("read", &self.read),
            ("write", &self.write),
            ("pass-host", &self.pass_host),
            ("pass-port", &self.pass_port),
        ];
        lists.into_iter().flat_map(|(flag, values)| values.iter().map(move |value| (flag, value)))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [&mut self.read, &mut self.write, &mut self.pass_host, &mut self.pass_port]
            .into_iter()
            .flatten()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        within_bounds("paths, hosts and ports for its sandbox", self.flags().map(|(_, it)| it))?;
        for (flag, value) in self.flags() {
            let (fits, form) = match flag {
                "pass-host" => {
                    let host = value.strip_prefix("*.").unwrap_or(value);
                    (port_of(host).is_some(), "HOST, *.HOST or HOST:PORT")
                }
                "pass-port" => {
                    let (host, port) = value.rsplit_once(':').unwrap_or(("localhost", value));
                    let read = port_of(&format!("{host}:{port}"));
                    (read.is_some() && read == port.parse().ok(), "PORT or HOST:PORT")
                }
                _ => (value.starts_with('/') && !value.contains('\0'), "a whole path"),
            };
            if !fits {
                return Err(Invalid(format!("--{flag} takes {form}, not {}", text::quoted(value))));
            }
        }
        Ok(())
    }
}

/// `None` unless `place` is a host, with or without a port.
fn port_of(place: &str) -> Option<u16> {
    let url = format!("https://{place}");
    let (origin, rest) = Origin::split(&url).ok()?;
    rest.is_empty().then_some(origin.port)
}
