//! Stops long calls and waits on request, as after Ctrl-C.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Result, bail};

static HOOK: OnceLock<fn() -> bool> = OnceLock::new();
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Sets the function that long calls ask, on any thread, whether to stop.
pub fn set_hook(interrupted: fn() -> bool) {
    HOOK.get_or_init(|| interrupted);
}

/// Makes every long call fail from now on, for a process that is about to exit. Safe in a signal handler.
pub fn stop_all() {
    STOPPING.store(true, Ordering::Relaxed);
}

/// Fails if the caller has interrupted the call.
pub fn check() -> Result<()> {
    check_without_hook()?;
    if HOOK.get().is_some_and(|is_interrupted| is_interrupted()) {
        bail!(Interrupted, "interrupted");
    }
    Ok(())
}

/// Fails after [`stop_all`]. It is for a caller that holds a lock for which the hook may wait.
pub fn check_without_hook() -> Result<()> {
    if STOPPING.load(Ordering::Relaxed) {
        bail!(Interrupted, "interrupted");
    }
    Ok(())
}
