//! Reads several segments at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use sealpoint_core::limits::READING_THREADS;

use crate::error::LogError;
use crate::interruption::interruptible;

/// How many segments to give [`map`] at a time.
pub(crate) fn batch() -> usize {
    4 * threads()
}

fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(READING_THREADS)
}

/// The results of `read`, in the order of `items`. The calling thread takes part, and if it is
/// interrupted, so are the others.
pub(crate) fn map<I: Sync, T: Send>(
    items: &[I],
    read: impl Fn(&I) -> Result<T, LogError> + Sync,
) -> Vec<Result<T, LogError>> {
    let (next, interrupted) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let work = || {
        let mut done = Vec::new();
        while let place = next.fetch_add(1, Ordering::Relaxed)
            && let Some(item) = items.get(place)
        {
            let result = read(item);
            interrupted.fetch_or(matches!(result, Err(LogError::Interrupted)), Ordering::Relaxed);
            done.push((place, result));
        }
        done
    };
    let help = || {
        let interrupted = Arc::clone(&interrupted);
        interruptible(move || !interrupted.load(Ordering::Relaxed), work)
    };
    let mut done = thread::scope(|scope| {
        // A thread that can't start leaves its part to the others.
        let start = |_| thread::Builder::new().name("reader".into()).spawn_scoped(scope, help).ok();
        let helpers: Vec<_> = (1..items.len().min(threads())).filter_map(start).collect();
        let mut done = work();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
