//! CSV that is safe to open in a spreadsheet.

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Where
/// the list separator is a semicolon, what follows one starts a cell too.
pub fn text(value: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    crate::model::prose::printable(value).split_inclusive(';').map(guard).collect()
}

pub fn to_csv(
    header: Vec<String>,
    lines: impl Iterator<Item = Vec<String>>,
) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    [header].into_iter().chain(lines).try_for_each(|line| writer.write_record(line))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_starts_a_formula() {
        let cases = [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("a;-2", "a;'-2"),
            ("\t=1\n=2", r"\t=1\n=2"),
            ("ml-vision", "ml-vision"),
        ];
        cases.iter().for_each(|(given, written)| assert_eq!(super::text(given), *written));
    }
}
