//! Converts Ctrl-C to an error, so that a write rolls back and temporary files are removed.

/// The first SIGINT or SIGTERM requests an interrupt. A second one terminates the process, from
/// which a table also recovers.
#[cfg(unix)]
pub fn install_signal_handlers() {
    extern "C" fn handle_signal(_: libc::c_int) {
        h5table::interrupt::stop_all();
    }
    // SAFETY: all zeros are a valid `sigaction`, and the handler only stores to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_signal as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // Without SA_RESTART, a read that waits on standard input returns.
        action.sa_flags = libc::SA_RESETHAND;
        libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
        libc::sigaction(libc::SIGTERM, &action, std::ptr::null_mut());
    }
}

#[cfg(not(unix))]
pub fn install_signal_handlers() {}
