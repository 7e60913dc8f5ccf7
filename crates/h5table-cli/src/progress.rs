//! A progress bar on standard error, shown only on a terminal and only after `DELAY`.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);

/// The bar disappears when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// For work of unknown length.
    pub fn spinner(task: &'static str) -> Self {
        Self::new(task, "{spinner} {msg} {elapsed}")
    }

    pub fn bytes(task: &'static str) -> Self {
        Self::new(task, "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta} left")
    }

    pub fn rows(task: &'static str) -> Self {
        Self::new(task, "{spinner} {msg} {human_pos} rows {elapsed}")
    }

    fn new(task: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::hidden().with_style(style).with_message(task);
        if std::io::stderr().is_terminal() {
            let weak_bar = bar.downgrade();
            std::thread::spawn(move || {
                std::thread::sleep(DELAY);
                if let Some(bar) = weak_bar.upgrade().filter(|bar| !bar.is_finished()) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(Duration::from_millis(100));
                }
            });
        }
        Self(bar)
    }

    /// A handle for updating the bar.
    pub fn bar(&self) -> ProgressBar {
        self.0.clone()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Runs `work` while displaying a spinner.
pub fn run_with_spinner<T>(task: &'static str, work: impl FnOnce() -> T) -> T {
    let _progress = Progress::spinner(task);
    work()
}
