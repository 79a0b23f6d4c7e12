//! Human-readable formatting of numbers and text.

use bytesize::ByteSize;

/// Formats a byte count: "1.5 MiB".
pub(super) fn format_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Formats an integer with thousands separators: "1,234,567".
pub(super) fn format_count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Formats a count with a singular or plural noun: "1 row", "2 rows".
pub(super) fn format_quantity(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" })
}

/// Formats a fraction from 0 to 1: "0.4%", "37%".
pub(super) fn format_percent(fraction: f64) -> String {
    let decimals =
        [0.1, 1e-3, 1e-4].iter().filter(|&&limit| fraction > 0.0 && fraction < limit).count();
    format!("{:.decimals$}%", fraction * 100.0)
}

/// Formats a duration: "12 ms", "3.4 s", "5 min 6 s", "7 h 8 min".
pub(super) fn format_duration(seconds: f64) -> String {
    let whole_seconds = seconds.round() as u64;
    match seconds {
        0.0 => "0 s".to_owned(),
        ..0.9995 => format!("{:.0} ms", seconds * 1000.0),
        ..59.95 => format!("{seconds:.1} s"),
        ..3599.5 => format!("{} min {} s", whole_seconds / 60, whole_seconds % 60),
        _ => format!("{} h {} min", whole_seconds / 3600, whole_seconds / 60 % 60),
    }
}

/// Escapes the control characters in `text`, so that it cannot inject terminal escape sequences.
pub(crate) fn escape_control_characters(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}
