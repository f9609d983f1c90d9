//! `gpugate check` on manifests that other projects publish.

mod needs_upstream {
    use serde_json::json;
    use xtask::{ValueExt, samples};

    use crate::{gpugate, upstream};

    #[test]
    #[ignore = "needs the upstream folder; see docs/development.md"]
    fn every_public_manifest_is_read_and_counted_as_kueue_counted_it() {
        let folder = upstream().join("manifests");
        let policy = samples::policy("any", &json!({})).to_string();
        let output =
            gpugate(&["check", folder.to_str().unwrap(), "--policy", "-", "-ojson"], policy);
        assert_eq!((output.code, output.stderr.as_str()), (0, ""));
        let report = output.json();

        assert_eq!(report["notChecked"], json!([]));
        // Kueue was not run on these, so the expected counts come from reading them.
        for (file, gpus) in
            [("gpu-test2", 1), ("gpu-test3", 1), ("channel-injection", 0), ("spark-rapids", 1)]
        {
            let result = report
                .items("/results")
                .iter()
                .find(|result| result.text("/source").contains(file))
                .unwrap();
            assert_eq!((&result["gpus"], &result["skipped"]), (&json!(gpus), &json!([])), "{file}");
        }
        let counts = std::fs::read_to_string(folder.join("kueue-counts.tsv")).unwrap();
        let rows = counts.lines().map(|line| line.split('\t').collect::<Vec<_>>());
        let rows: Vec<_> = rows.skip(1).collect();
        assert!(rows.len() >= 31);
        for row in rows {
            let is_row =
                |r: &&serde_json::Value| r.text("/source").contains(row[0]) && r["name"] == row[2];
            let result = report.items("/results").iter().find(is_row);
            assert_eq!(
                result.map(|result| result["gpus"].to_string()).as_deref(),
                Some(row[4]),
                "{row:?}"
            );
        }
    }
}
