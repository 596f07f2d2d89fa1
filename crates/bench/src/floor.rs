//! What any gateway with a durable row must pay for a call. Each figure is a median.

use std::fs::File;
use std::io::{Read, Write, pipe};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use sealpoint_testkit::SECRET;

use crate::http::Poster;
use crate::rig::Rig;
use crate::table::latency;

const SAMPLES: usize = 1000;
/// About a call's two rows.
const ROW: [u8; 900] = [b'x'; 900];

/// A synced write into space that has been written before, on the home's disk.
pub fn sync(rig: &Rig) -> f64 {
    let mut file = File::create(rig.home.scratch("floor")).unwrap();
    file.write_all(&vec![0; SAMPLES * ROW.len()]).and_then(|()| file.sync_all()).unwrap();
    let mut offsets = (0..).step_by(ROW.len());
    latency(SAMPLES, || {
        file.write_all_at(&ROW, offsets.next().unwrap()).and_then(|()| file.sync_data()).unwrap();
    })
}

pub fn pipes() -> f64 {
    let (there, back) = (pipe().unwrap(), pipe().unwrap());
    round_trip((back.0, there.1), (there.0, back.1))
}

pub fn socket() -> f64 {
    let (near, far) = UnixStream::pair().unwrap();
    round_trip((near.try_clone().unwrap(), near), (far.try_clone().unwrap(), far))
}

pub fn direct_post(rig: &Rig) -> f64 {
    let poster = Poster::new(rig.target, "/orders", &format!("Authorization: Bearer {SECRET}"));
    poster.latency(SAMPLES)
}

fn round_trip(
    mut near: (impl Read, impl Write),
    mut far: (impl Read + Send, impl Write + Send),
) -> f64 {
    let mut message = [0; 200];
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..SAMPLES {
                far.0.read_exact(&mut message).and_then(|()| far.1.write_all(&message)).unwrap();
            }
        });
        latency(SAMPLES, || {
            near.1.write_all(&message).and_then(|()| near.0.read_exact(&mut message)).unwrap();
        })
    })
}
