/// A size for people, such as `512 MiB` or `1.5 GiB`.
pub(crate) fn format_size(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power])
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_read_naturally() {
        let sizes = [0, 100, 1536, 2 << 30].map(super::format_size);
        assert_eq!(sizes, ["0 B", "100 B", "1.5 KiB", "2 GiB"]);
    }
}
