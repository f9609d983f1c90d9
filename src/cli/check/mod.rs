//! `gpugate check`: the webhook's answer for files.

mod github;
mod junit;
mod text;

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::{ExitStatus, InstallationArgs, block_on, output};
use crate::manifest::load;
use crate::model::prose::{joined, printable};
use crate::views::check::{CheckFiles, CheckReport, Existing, Requester, RuleState, Strictness};
use crate::views::installation;

#[derive(Args)]
pub struct Options {
    /// YAML or JSON files, folders of them, kustomize folders, or - for standard input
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
    /// With --cluster, judge each object as new. Without it, one that exists is judged as an update
    #[arg(long, requires = "cluster")]
    create: bool,
    /// The namespace of objects that name none. Without it, the context's with --cluster, else default
    #[arg(short, long)]
    namespace: Option<String>,
    /// The submitter to judge for. Nobody is impersonated: --cluster reads with your own rights
    #[arg(long = "as", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// A group of that submitter. May be repeated
    #[arg(long, value_name = "GROUP", requires = "user")]
    as_group: Vec<String>,
    /// Also exit 1 for a warning, a skipped rule, or an object that is not checked
    #[arg(long)]
    strict: bool,
    /// The settings file that the server uses
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    installation: InstallationArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// Text, with annotations for GitHub Actions
    Github,
    Junit,
}

impl Options {
    fn requester(&self, default_namespace: &str) -> Requester {
        let namespace = self.namespace.as_deref().unwrap_or(default_namespace);
        Requester::new(namespace, self.user.as_deref(), &self.as_group)
    }
}

pub fn run(options: &Options) -> anyhow::Result<ExitStatus> {
    let files = CheckFiles::read(&options.paths, &options.policy)?;
    let report = if options.cluster {
        block_on(check_live(files, options))?
    } else {
        let settings = load::settings(options.config.as_deref())?;
        files.check_offline(settings, &options.requester("default"))
    };
    output::errors(&report.errors);
    ensure!(
        report.rules != RuleState::NoPolicy,
        "there is no GPUAdmissionPolicy to check against; name a file that has one with --policy"
    );
    let strictness = if options.strict { Strictness::Strict } else { Strictness::Normal };
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Junit => output::print(&junit::render(&report, strictness)?)?,
        Format::Github => output::print(&github::render(&report))?,
        Format::Text if report.rules == RuleState::Valid => output::print(&text::render(&report))?,
        Format::Text => {}
    }
    Ok(if !report.errors.is_empty() {
        ExitStatus::CouldNotRun
    } else if report.fails(strictness) {
        ExitStatus::Problem
    } else {
        ExitStatus::Success
    })
}

async fn check_live(files: CheckFiles, options: &Options) -> anyhow::Result<CheckReport> {
    let cluster = options.installation.open().await?;
    let mut reader = installation::reader(&cluster, options.config.as_deref()).await?;
    let requester = options.requester(cluster.client.default_namespace());
    let existing = if options.create { Existing::Ignore } else { Existing::Update };
    let report = files.check_live(&mut reader, &requester, existing).await?;
    if !reader.forbidden.is_empty() {
        let hidden = printable(&joined(&reader.forbidden, "or"));
        output::warning(format_args!("you are not allowed to see {hidden}"));
    }
    Ok(report)
}
