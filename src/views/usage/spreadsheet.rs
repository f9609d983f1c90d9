//! CSV that is safe to open in a spreadsheet.

/// Escapes a cell so that a spreadsheet does not run it as a formula, by putting an apostrophe first.
/// In locales whose list separator is a semicolon, the text after each semicolon starts a cell too.
pub fn escape(value: &str) -> String {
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
    records: impl Iterator<Item = Vec<String>>,
) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in [header].into_iter().chain(records) {
        writer.write_record(record)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_that_starts_like_a_formula_is_escaped() {
        let cases = [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("a;-2", "a;'-2"),
            ("\t=1\n=2", r"\t=1\n=2"),
            ("ml-vision", "ml-vision"),
        ];
        for (cell, escaped) in cases {
            assert_eq!(super::escape(cell), escaped);
        }
    }
}
