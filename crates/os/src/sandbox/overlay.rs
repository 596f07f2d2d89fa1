//! Shows a folder under a layer in memory, which takes every change and ends with the sandbox.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::{self, MountFlags};

/// Fails where the kernel has no overlays for users, or where `folder` has a mount inside it.
pub fn mount(folder: &Path, target: &Path) -> io::Result<()> {
    // The options can't name just any path, so the layers get plain ones on the staging root.
    fs::create_dir_all("/layers")?;
    let layers = format!("/layers/{}", fs::read_dir("/layers")?.count());
    for layer in ["lower", "upper", "work"] {
        fs::create_dir_all(format!("{layers}/{layer}"))?;
    }
    mount::mount_bind(folder, format!("{layers}/lower"))?;
    fs::create_dir_all(target)?;
    let options =
        format!("lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work,userxattr");
    let options = std::ffi::CString::new(options)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount("overlay", target, "overlay", flags, &*options)?)
}
