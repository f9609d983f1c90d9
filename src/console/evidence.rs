//! The journal's decisions, and whether its chain holds.

use maud::{Markup, html};

use super::filters::Filters;
use super::page::{self, Control, Head, Page, ago, distinct, or_dash, text};
use super::sources::{Lack, Sources};
use crate::cluster::now;
use crate::ledger::decision::Outcome;
use crate::model::prose::{counted, joined, shell_word};
use crate::views::decisions::Line;

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    let chain = match sources.chain().await {
        Ok(chain) => chain,
        Err(lack) => return Page::lacking("Evidence", &lack),
    };
    let (wanted, since) = (filters.q.trim().to_lowercase(), filters.since(now()));
    let is_wanted = |line: &&Line| {
        (line.id.starts_with(&wanted)
            || line.owner.to_lowercase().contains(&wanted)
            || line.workload.contains(&wanted))
            && filters.admits(&line.namespace, line.team.as_deref())
            && since <= Some(line.time)
    };
    let found: Vec<&Line> = chain.lines.iter().rev().filter(is_wanted).collect();
    let (lines, pages) = page::paged("evidence", filters, &found);
    let controls = [
        Control::Text("q", "Job or decision id", Vec::new()),
        Control::Text("ns", "Namespace", distinct(chain.lines.iter().map(|line| &*line.namespace))),
        Control::Text(
            "team",
            "Team",
            distinct(chain.lines.iter().filter_map(|line| line.team.as_deref())),
        ),
        Control::RANGE,
    ];
    let empty = format!(
        "No decision fits, of the {} in the journal. One made at kubectl apply is in gpugate's log instead.",
        chain.lines.len()
    );
    let body = html! {
        @match &chain.state {
            Ok(summary) => .notice.intact {
                strong { "The chain is intact. " }
                (counted(summary.decisions as usize, "decision")) ", signed by key " (joined(&summary.keys, "and")) "."
                @if let Some(tip) = &summary.tip { small { "Head: entry " (tip.last) ", " code { (tip.hash) } } }
            },
            Err(breach) => (page::notice(&Lack::Damaged(breach.clone()))),
        }
        (page::form("evidence", filters, &controls))
        (decisions(lines, filters, &empty))
        (pages)
        @if let [line] = lines { p { "All that it rested on:" } (page::command(&format!("gpugate evidence show {} -o json", shell_word(&line.id)))) }
    };
    Page::fresh("Evidence", body)
}

pub fn decisions(lines: &[&Line], filters: &Filters, empty: &str) -> Markup {
    let cells = |line: &&Line| {
        let (kind, name) = line.owner.split_once('/').unwrap_or_default();
        let tone = match line.decision.outcome {
            Outcome::Allow => "good",
            Outcome::Hold => "held",
            Outcome::Deny => "bad",
        };
        vec![
            html! { (ago(line.time)) small { a href=(Filters { q: line.id.clone(), ..filters.clone() }.to("evidence")) { code { (format!("{:.12}", line.id)) } } } },
            html! { a href=(filters.to_job(&line.namespace, kind, name)) { (name) } small { (kind) " in " (line.namespace) } },
            or_dash(line.team.as_ref()),
            text(&line.gpus),
            html! { span class={"state " (tone)} { (line.decision.outcome) } },
            html! { span.prose { (line.decision.message) } },
        ]
    };
    let heads = [
        Head::Text("When"),
        Head::Text("Job"),
        Head::Text("Team"),
        Head::Number("GPUs"),
        Head::Text("Decision"),
        Head::Text("Reason"),
    ];
    match lines {
        [] => page::notice(&Lack::Empty(empty.to_owned())),
        _ => page::table(&heads, lines.iter().map(cells).collect()),
    }
}
