//! The docs describe every field, code, flag and metric that the product has, and no other.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use xtask::{ValueExt, read_yaml, repo};

use crate::{assert_contains, gpugate};

fn page(path: &str) -> String {
    fs::read_to_string(repo(path)).unwrap()
}

/// Every text that the pattern's first group captures.
fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The names of all the fields in a schema, at any depth.
fn fields(schema: &Value) -> BTreeSet<String> {
    let own = schema["properties"].as_object().into_iter().flatten();
    let below = [&schema["items"], &schema["additionalProperties"]]
        .into_iter()
        .filter(|inner| inner.is_object())
        .flat_map(fields);
    own.flat_map(|(name, inner)| fields(inner).into_iter().chain([name.clone()]))
        .chain(below)
        .collect()
}

/// The names in the first column of the tables in this text.
fn rows(text: &str) -> BTreeSet<String> {
    let cells = captures(r"(?m)^\| (`[^|]*) \|", text);
    assert!(!cells.is_empty(), "there is no table in:\n{text}");
    cells.iter().flat_map(|cell| captures("`([^`]+)`", cell)).collect()
}

#[test]
fn every_field_and_setting_is_described() -> Result<()> {
    let spec = |plural: &str| {
        anyhow::Ok(
            read_yaml(&repo(&format!("manifests/crds/{plural}.yaml")))?[0]
                .at("/spec/versions/0/schema/openAPIV3Schema/properties/spec")
                .clone(),
        )
    };
    let (policies, values) = (
        page("docs/policies.md"),
        serde_json::from_str::<Value>(&page("charts/gpugate/values.schema.json"))?,
    );
    let section = |text: &str, title: &str| {
        text.split("\n## ").find(|section| section.starts_with(title)).unwrap().to_owned()
    };
    let finance = page("docs/finance.md");
    let references = [
        (spec("gpuadmissionpolicies")?, section(&policies, "GPUAdmissionPolicy")),
        (spec("gpubudgets")?, section(&page("docs/budgets.md"), "Fields")),
        (
            spec("gpuadjustments")?,
            section(&finance, "Corrections").split("| State").next().unwrap().to_owned(),
        ),
        (spec("gpupolicyexceptions")?, section(&policies, "GPUPolicyException")),
    ];
    for (schema, text) in &references {
        assert_eq!(rows(text), schema["properties"].as_object().unwrap().keys().cloned().collect());
    }
    let text = policies + &page("docs/budgets.md") + &finance;
    for field in references.iter().flat_map(|(schema, _)| fields(schema)) {
        assert_contains(&text, &format!("`{field}`"));
    }

    let settings = page("docs/settings.md");
    let names = ["/properties", "/properties/settings/properties"]
        .map(|pointer| values.at(pointer).as_object().unwrap().keys());
    let names = names
        .into_iter()
        .flatten()
        .filter(|name| *name != "global")
        .cloned()
        .chain(["kueueUsername", "archiveURL"].map(str::to_owned));
    assert_eq!(rows(&settings), names.collect());
    Ok(())
}

#[test]
fn every_code_is_described() {
    let source = page("src/policy/finding.rs");
    let variants = source.split("pub enum Code {").nth(1).unwrap().split('}').next().unwrap();
    let snake = |name: &String| {
        Regex::new("([a-z])([A-Z])").unwrap().replace_all(name, "${1}_$2").to_lowercase()
    };
    assert_eq!(
        rows(page("docs/policies.md").split("## Finding codes").nth(1).unwrap()),
        captures(r"(\w+),", variants).iter().map(snake).collect()
    );
}

#[test]
fn every_command_and_flag_is_described() {
    let reference = page("docs/commands.md");
    let help = |command: &str| {
        gpugate(&command.split_whitespace().chain(["--help"]).collect::<Vec<_>>(), "").stdout
    };
    let below = |command: &str| {
        captures(r"(?m)^  ([a-z]+)  ", &help(command)).into_iter().filter(|name| name != "help")
    };
    let commands = below("")
        .filter(|name| name != "evidence")
        .chain(below("evidence").map(|name| format!("evidence {name}")));
    let commands: BTreeSet<String> = commands.collect();
    assert_eq!(captures(r"(?m)^\| `([a-z]+(?: [a-z]+)?)", &reference), commands);
    for command in commands {
        let row =
            reference.lines().find(|line| line.starts_with(&format!("| `{command}"))).unwrap();
        let mut flags = captures(r"(?m)^ +(?:-\w, )?(--[a-z-]+)", &help(&command));
        flags.retain(|flag| {
            !["--help", "--output", "--kubeconfig", "--context", "--gpugate-namespace"]
                .contains(&flag.as_str())
        });
        assert_eq!(captures("`(--[a-z-]+)", row), flags, "{command}");
    }
}

#[test]
fn the_state_diagram_has_every_state_and_no_other() {
    let source = page("src/reconcile/state.rs");
    let states = captures(r"(?m)^    ([A-Z]\w+),$", &source);
    assert!(states.contains("Held"), "{states:?}");
    assert_eq!(captures(r"--> (\w+)", &page("docs/architecture.md")), states);
}

#[test]
fn every_metric_is_described() {
    // The names are read from the source, because a metric with no series yet is not served.
    let registered =
        captures(r#"(?:add\(\s*r,\s*|register\()"(\w+)""#, &page("src/telemetry/metrics.rs"));
    let described = rows(&page("docs/runbook.md"));
    let bare = |name: &String| name.replace("gpugate_", "").replace("_total", "");
    assert_eq!(described.iter().map(bare).collect::<BTreeSet<_>>(), registered);
}

#[test]
fn every_relative_link_resolves() -> Result<()> {
    let pages = fs::read_dir(repo("docs"))?
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "certs/README.md"].map(repo));
    let mut links = 0;
    for path in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        for link in captures(r"\]\(([^):]+)\)", &fs::read_to_string(&path)?) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target =
                String::from_utf8_lossy(&fs::read(target).unwrap_or_default()).to_lowercase();
            let headings = captures(r"(?m)^#+ (.+)$", &target);
            let has_anchor = anchor.is_empty()
                || headings.iter().any(|it| it.replace(' ', "-").replace('`', "") == anchor);
            assert!(!target.is_empty() && has_anchor, "{} links to {link}", path.display());
            links += 1;
        }
    }
    assert!(links > 0);
    Ok(())
}
