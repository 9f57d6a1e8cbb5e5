//! Progress on stderr. It shows only on a terminal, and only once the work has taken a moment.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::escape;

const SHOW_AFTER: Duration = Duration::from_millis(150);
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct ProgressDisplay {
    bar: ProgressBar,
}

impl ProgressDisplay {
    /// Shows a spinner while `work` runs, and a bar once it reports a total.
    pub async fn during<T, F>(
        visible: bool,
        title: &str,
        work: impl FnOnce(ProgressDisplay) -> F,
    ) -> T
    where
        F: Future<Output = T>,
    {
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_style(style("{spinner} {wide_msg}"))
            .with_message(escape(title));
        let _cleared = ClearOnDrop(bar.clone());
        let animate = async {
            tokio::time::sleep(SHOW_AFTER).await;
            if visible {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            loop {
                bar.tick();
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            outcome = work(Self { bar: bar.clone() }) => outcome,
            never = animate => never,
        }
    }

    pub fn set_title(&self, title: &str) {
        self.bar.set_style(style("{spinner} {wide_msg}"));
        self.bar.set_message(escape(title));
    }

    pub fn set_bytes(&self, done: u64, total: Option<u64>) {
        self.bar.set_style(style(match total {
            Some(_) => "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}",
            None => "{spinner} {msg} {bytes} {bytes_per_sec}",
        }));
        self.bar.update(|state| {
            state.set_len(total.unwrap_or_default().max(done));
            state.set_pos(done);
        });
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ")
}

struct ClearOnDrop(ProgressBar);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
