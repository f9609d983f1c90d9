//! `gpugate check`: the webhook's answer, offline.

mod render;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use clap::Args;

use self::report::Report;
use super::Outcome;
use super::output::{self, Format};
use crate::manifest::{self, Document, given};
use crate::model::facts::FactKind;
use crate::policy::snapshot::{Snapshot, Source};

#[derive(Args)]
pub struct Options {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Policies, budgets, and facts: Namespaces and Kueue's queues, flavors and checks. May be repeated.
    /// Without it, those among the checked files are used
    #[arg(short, long, value_name = "PATH")]
    policy: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// Also exit 1 for a warning, a skipped rule, or pods of a kind that is not checked
    #[arg(long)]
    strict: bool,
    /// The settings file that the server uses
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

pub fn run(options: &Options) -> anyhow::Result<Outcome> {
    let mut snapshot =
        Snapshot::new(Source::Files, Arc::new(given::settings(options.config.as_deref())?));
    let mut report = Report::default();
    let inputs = given::usable(manifest::read(&options.paths), &mut report.errors);

    // Most likely a generator upstream of us has failed. kubectl refuses this too.
    if inputs.is_empty() && report.errors.is_empty() {
        bail!("there is no object to check: the input is empty, or holds only comments");
    }

    let mut errors = Vec::new();
    let named = given::usable(manifest::read(&options.policy), &mut errors);
    let sources = if options.policy.is_empty() { &inputs } else { &named };
    given::adopt(&mut snapshot, sources, &mut errors);
    // A Namespace beside a job is applied with it. One under --policy comes later here, and wins.
    let is_namespace = |d: &&Document| {
        !options.policy.is_empty() && given::fact_kind(d) == Some(FactKind::Namespace)
    };
    let facts = inputs.iter().filter(is_namespace).chain(sources);
    given::learn(&mut snapshot.facts, facts, &options.namespace, &mut errors);

    // An answer under half of the policies would be wrong, so none is given.
    let is_sound = errors.is_empty();
    report.errors.extend(errors);
    // Policies among the checked files are checked themselves, also where they are not applied.
    if !options.policy.is_empty() {
        inputs
            .chunks(1)
            .for_each(|one| given::adopt(&mut snapshot.clone(), one, &mut report.errors));
    }
    if is_sound && !snapshot.policies().is_empty() {
        inputs.iter().for_each(|document| report.add(document, &snapshot, &options.namespace));
    }

    report.errors.iter().for_each(output::error);
    if is_sound && snapshot.policies().is_empty() {
        bail!(
            "there is no GPUAdmissionPolicy to check against; name a file that has one with --policy"
        );
    }
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Text if is_sound => output::print(&render::text(&report))?,
        Format::Text => {}
    }
    Ok(report.outcome(options.strict))
}
