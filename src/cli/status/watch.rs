//! `gpuslot status --watch`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use kube::Client;

use super::{Arguments, Format, Page, look};
use crate::cli::terminal;

const MIN_PAUSE: Duration = Duration::from_secs(2);
/// Between tries while the API server fails.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(16);
/// The larger the cluster, the longer a look takes, and the less often its API server is asked.
const PAUSE_PER_LOOK: u32 = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

struct Screen {
    format: Option<Format>,
    /// `None` before the first page.
    shown: Option<Page>,
    /// Why the page is out of date, if it is.
    warning: Option<String>,
}

/// Prints a page whenever it differs from the last. Returns only with an error: a mistake that the first look
/// shows, or an output that has been closed.
pub async fn run(client: &Client, arguments: &Arguments) -> Result<()> {
    let mut screen = Screen { format: arguments.output, shown: None, warning: None };
    loop {
        let look_time = show_next_page(client, arguments, &mut screen).await?;
        tokio::time::sleep(MIN_PAUSE.max(look_time * PAUSE_PER_LOOK)).await;
    }
}

/// Tries until a look succeeds, and returns how long that one took.
async fn show_next_page(client: &Client, arguments: &Arguments, screen: &mut Screen) -> Result<Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(MIN_PAUSE).with_max_delay(MAX_RETRY_PAUSE);
    let mut pauses = pauses.without_max_times().build();
    loop {
        let began = Instant::now();
        match look(client, arguments).await {
            Ok(page) => {
                let look_time = began.elapsed();
                screen.show(page)?;
                return Ok(look_time);
            }
            // Once a look has worked, even a refusal is taken to pass: an API server that is starting gives those.
            Err(error) if screen.shown.is_some() || is_outage(&error) => screen.warn(&error),
            Err(mistake) => return Err(mistake),
        }
        tokio::time::sleep(pauses.next().unwrap_or(MAX_RETRY_PAUSE)).await;
    }
}

/// Whether the API server cannot be reached, is overloaded or has failed.
fn is_outage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
        Some(kube::Error::HyperError(_) | kube::Error::Service(_)) => true,
        _ => false,
    }
}

impl Screen {
    fn show(&mut self, page: Page) -> io::Result<()> {
        // After a warning even the same page is news, since it is no longer in doubt.
        let was_in_doubt = self.warning.take().is_some();
        if was_in_doubt || self.shown.as_ref().is_none_or(|shown| shown.timeless_text != page.timeless_text) {
            // Not through `terminal`, which would drop the escape codes under NO_COLOR.
            io::stdout().write_all(self.separator().as_bytes())?;
            terminal::print(&page.text)?;
        }
        if self.shown.as_ref().is_none_or(|shown| shown.notes != page.notes) {
            page.print_notes();
        }
        self.shown = Some(page);
        Ok(())
    }

    /// Says each cause once.
    fn warn(&mut self, error: &anyhow::Error) {
        let warning = format!("warning: {}; trying again", terminal::step_and_cause(error));
        if self.warning.as_ref() != Some(&warning) {
            terminal::note(&warning);
        }
        self.warning = Some(warning);
    }

    fn separator(&self) -> &'static str {
        match self.format {
            Some(Format::Json) => "",
            Some(Format::Yaml) => "---\n",
            Some(Format::Wide) | None if io::stdout().is_terminal() => CLEAR_SCREEN,
            Some(Format::Wide) | None if self.shown.is_some() => "\n",
            Some(Format::Wide) | None => "",
        }
    }
}
