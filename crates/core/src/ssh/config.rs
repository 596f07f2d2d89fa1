//! Reads what `ssh -G` prints. OpenSSH alone knows what its `Include` and `Match` lines come to.

/// The options that apply to one host.
pub struct Resolved(String);

impl Resolved {
    pub fn read(printed: &[u8]) -> Self {
        Self(String::from_utf8_lossy(printed).into_owned())
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(option)?.strip_prefix(' '))
    }
}
