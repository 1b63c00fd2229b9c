//! The time that `--since` means.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

const HOW_TO_WRITE: &str =
    "write an age such as 30m, 12h, 7d or 2w, or a time such as 2026-01-31 or 2026-01-31T09:00:00Z";

/// It displays as `in the last 7d`, or `since 2026-01-31T00:00:00Z`.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{words}")]
pub struct Window {
    pub start: Timestamp,
    words: String,
}

impl Window {
    pub fn until_now(text: &str) -> Result<Self, &'static str> {
        Self::parse(text, Timestamp::now())
    }

    fn parse(text: &str, now: Timestamp) -> Result<Self, &'static str> {
        if let Some(start) = time(text.trim()) {
            if start > now {
                return Err("that time is yet to come; one with no offset is taken as UTC");
            }
            return Ok(Self { start, words: format!("since {start}") });
        }
        let span: Span = text.trim().to_lowercase().parse().map_err(|_| HOW_TO_WRITE)?;
        let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok().filter(|age| age.is_positive());
        let start = now.as_second().saturating_sub(age.ok_or(HOW_TO_WRITE)?.as_secs()).max(0);
        Ok(Self {
            start: Timestamp::from_second(start).map_err(|_| HOW_TO_WRITE)?,
            words: format!("in the last {span:#}"),
        })
    }
}

/// With no offset it is in UTC, as Kubernetes' own times are.
fn time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(text: &str) -> Result<String, &'static str> {
        Window::parse(text, "2026-02-15T12:00:00.5Z".parse().unwrap()).map(|window| window.start.to_string())
    }

    #[test]
    fn ages_dates_and_times_are_read_in_any_case_and_spacing() {
        for (text, expected) in [
            ("30M", "2026-02-15T11:30:00Z"),
            ("1.5h", "2026-02-15T10:30:00Z"),
            (" 7 D ", "2026-02-08T12:00:00Z"),
            ("1d12h", "2026-02-14T00:00:00Z"),
            ("2w", "2026-02-01T12:00:00Z"),
            ("999999w", "1970-01-01T00:00:00Z"),
            ("2026-01-31 ", "2026-01-31T00:00:00Z"),
            ("2026-01-31 09:30", "2026-01-31T09:30:00Z"),
            ("2026-01-31t09:00:00z", "2026-01-31T09:00:00Z"),
            ("2026-01-31T09:00:00+02:00", "2026-01-31T07:00:00Z"),
        ] {
            assert_eq!(start(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn anything_else_is_told_what_would_do() {
        for text in ["", "7", "0d", "-1d", "1mo", "yesterday", "2026-02-30", "99999999999999999999d"] {
            assert_eq!(start(text), Err(HOW_TO_WRITE), "{text}");
        }
        assert!(start("2026-02-16").unwrap_err().contains("yet to come"));
    }
}
