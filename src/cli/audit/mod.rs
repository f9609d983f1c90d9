//! `gpugate audit`: what is in the cluster already, and breaks policy.

mod inventory;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use serde_json::{Number, json};

use self::inventory::Inventory;
use super::output::{self, BOLD, Format};
use super::{Home, Outcome};
use crate::api::POLICIES;
use crate::cluster::now;
use crate::manifest::{self, load};
use crate::model::gpus::Gpus;
use crate::model::prose::{counted, joined, printable};
use crate::policy::engine;
use crate::policy::finding::{Action, Code, Finding, Skipped};
use crate::views::installation;

/// The chart keeps the webhooks out of these, so no policy binds there.
const UNJUDGED: &str = "kube-system,kube-public,kube-node-lease,gpu-operator,kueue-system";

#[derive(Args)]
pub struct Options {
    /// Only this namespace. Without it, all of them
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this team's workloads
    #[arg(long)]
    team: Option<String>,
    /// Try these policies and exceptions, each in place of the one with its name. May be repeated
    #[arg(short, long, value_name = "PATH")]
    policy: Vec<PathBuf>,
    /// The namespaces to leave out, unless -n names one
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',', default_value = UNJUDGED)]
    exclude: Vec<String>,
    /// A settings file to use in place of the server's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    home: Home,
}

#[derive(Serialize)]
struct Row {
    team: Option<String>,
    namespace: String,
    kind: String,
    name: String,
    gpus: Number,
    findings: Vec<Finding>,
    skipped: Vec<Skipped>,
}

#[derive(Default)]
struct Tally {
    workloads: usize,
    gpus: Gpus,
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (namespace, mut errors) = (options.namespace.as_deref(), Vec::new());
    let trial = load::readable(manifest::read(&options.policy), &mut errors);
    let mut survey =
        installation::reader(&options.home.open().await?, options.config.as_deref()).await?;
    survey.read_rules(namespace).await?;
    load::add_rules(&mut survey.snapshot, &trial, &mut errors);
    load::add_facts(&mut survey.snapshot, &trial, namespace.unwrap_or("default"), &mut errors);
    errors.iter().for_each(output::error);
    ensure!(errors.is_empty(), "the files under --policy cannot be used");
    let lack = match survey.forbidden.iter().any(|what| what == POLICIES.plural) {
        true => "you are not allowed to list gpuadmissionpolicies",
        false => "the cluster has no GPUAdmissionPolicy",
    };
    ensure!(
        !survey.snapshot.policies().is_empty(),
        "{lack}; name a file that has one with --policy"
    );

    let inventory = Inventory::take(&mut survey, namespace).await?;
    let (mut rows, mut by_rule, mut judged) = (Vec::new(), BTreeMap::<Code, Tally>::new(), 0);
    for entry in inventory.entries() {
        let own = &entry.workload.namespace;
        if namespace.is_none()
            && (options.exclude.contains(own) || *own == options.home.gpugate_namespace)
        {
            continue;
        }
        let verdict = loop {
            let verdict =
                engine::audit(&survey.snapshot, &entry.workload, entry.lacks_workload, now());
            if !survey.read_missing(verdict.needs.clone()).await? {
                break verdict;
            }
        };
        if options.team.is_some() && options.team != verdict.team {
            continue;
        }
        judged += 1;
        let broken = verdict.findings.iter().filter(|finding| finding.action != Action::Waived);
        for code in broken.map(|finding| finding.code).collect::<BTreeSet<_>>() {
            let tally = by_rule.entry(code).or_default();
            (tally.workloads, tally.gpus) = (tally.workloads + 1, tally.gpus + entry.gpus);
        }
        if !verdict.findings.is_empty() || !verdict.skipped.is_empty() {
            let (team, findings, skipped) = (verdict.team, verdict.findings, verdict.skipped);
            rows.push(Row {
                team,
                namespace: own.clone(),
                kind: entry.kind,
                name: entry.name,
                gpus: entry.gpus.number(),
                findings,
                skipped,
            });
        }
    }
    rows.sort_by_cached_key(|row| {
        (
            row.team.is_none(),
            row.team.clone(),
            row.namespace.clone(),
            row.kind.clone(),
            row.name.clone(),
        )
    });

    inventory.unreadable.iter().for_each(|cause| output::warning(printable(cause)));
    let is_complete = survey.forbidden.is_empty() && inventory.unreadable.is_empty();
    if options.output == Format::Json {
        let summary = by_rule.iter().map(|(code, tally)| json!({"code": code, "workloads": tally.workloads, "gpus": tally.gpus.number()}));
        output::print_json(&json!({
            "complete": is_complete, "judged": judged, "results": rows, "summary": summary.collect::<Vec<_>>(),
            "notAllowed": survey.forbidden, "unreadable": inventory.unreadable,
        }))?;
    } else {
        print(&rows, &by_rule)?;
        let breaking = rows
            .iter()
            .filter(|row| row.findings.iter().any(|f| f.action != Action::Waived))
            .count();
        let (objects, judged) =
            (counted(inventory.count as usize, "object"), counted(judged, "workload"));
        output::print(&format!(
            "Looked at {objects}. Of {judged} under a policy, {breaking} in breach.\n"
        ))?;
        if !survey.forbidden.is_empty() {
            let unseen = printable(&joined(&survey.forbidden, "or"));
            output::print(&format!(
                "{BOLD}This is not the whole picture:{BOLD:#} you are not allowed to see {unseen}.\n"
            ))?;
        }
    }
    Ok(match (by_rule.is_empty(), is_complete) {
        (false, _) => Outcome::Problem,
        (true, true) => Outcome::Fine,
        (true, false) => Outcome::CouldNotRun,
    })
}

fn print(rows: &[Row], by_rule: &BTreeMap<Code, Tally>) -> std::io::Result<()> {
    for rows in rows.chunk_by(|a, b| a.team == b.team) {
        let team = rows
            .first()
            .and_then(|row| row.team.as_ref())
            .map_or("No team".to_owned(), |team| format!("Team {team}"));
        output::print(&format!("{BOLD}{}{BOLD:#}\n", printable(&team)))?;
        let cells = |row: &Row| {
            let waived =
                |finding: &Finding| if finding.action == Action::Waived { " (waived)" } else { "" };
            let codes =
                row.findings.iter().map(|finding| format!("{}{}", finding.code, waived(finding)));
            let all: BTreeSet<String> = codes
                .chain(row.skipped.iter().map(|skipped| format!("skipped {}", skipped.rule)))
                .collect();
            vec![
                row.namespace.clone(),
                format!("{}/{}", row.kind, row.name),
                row.gpus.to_string(),
                Vec::from_iter(all).join(", "),
            ]
        };
        output::print_table(
            &["NAMESPACE", "WORKLOAD", "GPUS", "FINDINGS"],
            rows.iter().map(cells),
        )?;
        output::print("\n")?;
    }
    if !by_rule.is_empty() {
        let cells = |(code, tally): (&Code, &Tally)| {
            vec![code.to_string(), tally.workloads.to_string(), tally.gpus.to_string()]
        };
        output::print_table(&["RULE", "WORKLOADS", "GPUS"], by_rule.iter().map(cells))?;
        output::print("\n-o json gives each finding with its fix.\n")?;
    }
    Ok(())
}
