//! Figures as people read them.

/// With two units at most, as in `1h5m`. One clock may be behind another, so it is never negative.
pub fn duration(seconds: f64) -> String {
    let seconds = seconds.round() as i64;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..120 => format!("{}s", seconds.max(0)),
        120..3600 => format!("{minutes}m"),
        3600..86400 => format!("{hours}h{}m", minutes % 60),
        86400.. => format!("{}d{}h", hours / 24, hours % 24),
    }
}

/// Of a ratio from 0 to 1.
pub fn percentage(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

pub fn gibibytes(mib: u64) -> String {
    format!("{:.1} GiB", mib as f64 / 1024.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_has_two_units_at_most_and_is_never_negative() {
        let durations = [-5.0, 119.0, 120.0, 3599.0, 3660.0, 86399.0, 93600.0].map(super::duration);
        assert_eq!(durations, ["0s", "119s", "2m", "59m", "1h1m", "23h59m", "1d2h"]);
    }
}
