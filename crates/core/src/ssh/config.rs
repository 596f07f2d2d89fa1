//! Reads what `ssh -G` prints. OpenSSH alone knows how to resolve its `Include` and `Match` lines.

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
