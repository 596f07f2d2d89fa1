//! The outside programs that tests run: OpenSSH, tmux, a browser and others.

use std::path::{Path, PathBuf};

use crate::run::Run;

/// Where `scripts/needs.sh` unpacks those that a machine lacks.
pub(crate) fn unpacked() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools")
}

/// Lets `run` find them, installed or unpacked.
pub fn with_tools(run: Run) -> Run {
    let (tools, arch) = (unpacked().display().to_string(), std::env::consts::ARCH);
    let path = std::env::var("PATH").unwrap_or_default();
    // One of Chromium's libraries looks for its other half by an absolute path.
    let usual = format!("{tools}/usr/lib/{arch}-linux-gnu");
    let libraries =
        format!("{usual}:{usual}/pulseaudio:{usual}/swtpm:{tools}/lib/{arch}-linux-gnu");
    run.env("PATH", format!("{tools}/usr/sbin:{tools}/usr/bin:{path}:/usr/sbin"))
        .env("LD_LIBRARY_PATH", libraries)
}

/// One on loopback that was free a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
