//! `gpugate check`: the webhook's answer for files.

mod ci;
mod render;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum};

use self::report::Report;
use super::{Home, Outcome, block_on, output};
use crate::api::POLICIES;
use crate::cluster::reader::ClusterReader;
use crate::manifest::{self, Document, ManifestError, load};
use crate::policy::snapshot::{Snapshot, Source};
use crate::views::installation;

#[derive(Args)]
pub struct Options {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Policies, budgets, exceptions, and facts: Namespaces, queues, flavors, checks, runtimes and
    /// claim templates. May be repeated. Without it, those among the checked files are used
    #[arg(short, long, value_name = "PATH")]
    policy: Vec<PathBuf>,
    /// Read policies, facts and settings from the cluster. Those under --policy take the place of
    /// any with the same name
    #[arg(long)]
    cluster: bool,
    /// The namespace of objects that name none. Without it, the context's with --cluster, else default
    #[arg(short, long)]
    namespace: Option<String>,
    /// Also exit 1 for a warning, a skipped rule, or pods of a kind that is not checked
    #[arg(long)]
    strict: bool,
    /// The settings file that the server uses
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    home: Home,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// Text, with annotations for GitHub Actions
    Github,
    Junit,
}

pub fn run(options: &Options) -> anyhow::Result<Outcome> {
    let (mut broken, mut errors) = (Vec::new(), Vec::new());
    let inputs = load::readable(manifest::read(&options.paths), &mut broken);
    // Most likely a generator upstream of us has failed. kubectl refuses this too.
    if inputs.is_empty() && broken.is_empty() {
        bail!("there is no object to check: the input is empty, or holds only comments");
    }
    let files = Files {
        options,
        named: load::readable(manifest::read(&options.policy), &mut errors),
        inputs,
    };
    let report = match options.cluster {
        true => block_on(files.check_live(&mut errors))?,
        false => {
            let mut snapshot =
                Snapshot::new(Source::Files, Arc::new(load::settings(options.config.as_deref())?));
            let namespace = options.namespace.as_deref().unwrap_or("default");
            files.give(&mut snapshot, namespace, &mut errors);
            files.check(&snapshot, namespace)
        }
    };
    // An answer under half of the policies would be wrong, so none is given.
    let (is_sound, has_policy) = (errors.is_empty(), report.is_some());
    let mut report = report.filter(|_| is_sound).unwrap_or_default();
    report.errors.splice(..0, broken.into_iter().chain(errors));
    report.errors.iter().for_each(output::error);
    ensure!(
        has_policy || !is_sound,
        "there is no GPUAdmissionPolicy to check against; name a file that has one with --policy"
    );
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Junit => output::print(&ci::junit(&report, options.strict))?,
        Format::Github => output::print(&ci::github(&report))?,
        Format::Text if is_sound => output::print(&render::text(&report))?,
        Format::Text => {}
    }
    Ok(report.outcome(options.strict))
}

struct Files<'a> {
    options: &'a Options,
    inputs: Vec<Document>,
    /// Those under `--policy`.
    named: Vec<Document>,
}

impl Files<'_> {
    fn has_own_policies(&self) -> bool {
        self.options.policy.is_empty() && !self.options.cluster
    }

    fn give(&self, snapshot: &mut Snapshot, namespace: &str, errors: &mut Vec<ManifestError>) {
        let sources = if self.has_own_policies() { &self.inputs } else { &self.named };
        load::add_rules(snapshot, sources, errors);
        // A Namespace beside a job is applied with it. One under --policy comes later here, and wins.
        let beside = self
            .inputs
            .iter()
            .filter(|document| !self.has_own_policies() && load::comes_with_jobs(document));
        load::add_facts(snapshot, beside.chain(sources), namespace, errors);
    }

    /// None without a policy.
    fn check(&self, snapshot: &Snapshot, namespace: &str) -> Option<Report> {
        let mut report = Some(Report::default()).filter(|_| !snapshot.policies().is_empty())?;
        // Policies among the checked files are checked themselves, also where they are not applied.
        for one in self.inputs.chunks(1).filter(|_| !self.has_own_policies()) {
            load::add_rules(
                &mut Snapshot::new(Source::Files, Arc::clone(&snapshot.settings)),
                one,
                &mut report.errors,
            );
        }
        self.inputs.iter().for_each(|document| report.add(document, snapshot, namespace));
        Some(report)
    }

    async fn check_live(&self, errors: &mut Vec<ManifestError>) -> anyhow::Result<Option<Report>> {
        let mut survey: ClusterReader =
            installation::reader(&self.options.home.open().await?, self.options.config.as_deref())
                .await?;
        let namespace =
            self.options.namespace.clone().unwrap_or(survey.client.default_namespace().to_owned());
        survey.read_rules(None).await?;
        ensure!(
            !survey.forbidden.iter().any(|what| what == POLICIES.plural),
            "you may not list {}; ask for the role gpugate-viewer, or use --policy without --cluster",
            POLICIES.plural
        );
        self.give(&mut survey.snapshot, &namespace, errors);
        loop {
            let report = self.check(&survey.snapshot, &namespace);
            if !survey.read_missing(report.iter().flat_map(|report| report.needs.clone())).await? {
                output::warn_unseen(&survey.forbidden);
                return Ok(report);
            }
        }
    }
}
