//! The Helm chart, which is also the source of the plain manifests.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::NAMESPACE;
use crate::process::Scratch;
use crate::{repo, tools};

/// A `helm` command with its own folders, so that it neither reads nor changes the user's Helm set-up.
pub fn helm(scratch: &Scratch) -> Result<Command> {
    let mut helm = Command::new(tools::HELM.program("helm")?);
    for variable in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
        helm.env(variable, scratch.path("helm"));
    }
    helm.env("KUBECONFIG", scratch.path("kubeconfig"))
        .current_dir(repo(""))
        .args(["--namespace", NAMESPACE]);
    Ok(helm)
}

/// Renders the chart with these values, as YAML.
pub fn text(values: &Value) -> Result<String> {
    text_of(&repo("charts/gpugate"), values)
}

fn text_of(chart: &Path, values: &Value) -> Result<String> {
    let scratch = Scratch::new()?;
    let values = scratch.write("values.json", values.to_string())?;
    let arguments = ["template", "any-name", "--kube-version=1.33.0", "--values"];
    tools::run(helm(&scratch)?.args(arguments).arg(values).arg(chart))
}

/// Renders the chart with these values, as objects.
pub fn objects(values: &Value) -> Result<Vec<Value>> {
    objects_of(&repo("charts/gpugate"), values)
}

/// Like [`objects`], for the chart in this folder.
pub fn objects_of(chart: &Path, values: &Value) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&text_of(chart, values)?)?)
}

/// What `manifests/gpugate.yaml` should hold. The CRDs have files of their own.
pub fn plain() -> Result<String> {
    let text = format!("\n{}", text(&serde_json::json!({}))?);
    let documents = text.split("\n---\n").filter(|document| {
        document.contains("\nkind: ") && !document.contains("\nkind: CustomResourceDefinition")
    });
    let lines = documents.flat_map(|document| ["---"].into_iter().chain(document.lines()));
    let kept = lines.filter(|line| !line.trim().is_empty() && !line.starts_with("# Source: "));
    let header = "# Generated from charts/gpugate by `cargo xtask generate`.\n".to_owned();
    Ok(kept.fold(header, |all, line| all + line + "\n"))
}
