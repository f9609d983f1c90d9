//! `evidence verify` and `evidence replay`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use crate::cli::Outcome;
use crate::cli::output::{self, BAD, Format, GOOD};
use crate::evidence::entry::Body;
use crate::evidence::replay::Replayer;
use crate::evidence::signing::PublicKey;
use crate::evidence::verify::{Breach, Summary, Verifier};
use crate::journal::JournalError;
use crate::ledger::decision::Decision;
use crate::manifest::{self, load};
use crate::model::prose::{counted, joined, printable};
use crate::views::decisions::Line;
use crate::views::decisions::export::Source;

pub fn verify(
    source: anyhow::Result<Source>,
    key: Option<&Path>,
    witness: Option<String>,
    format: Format,
) -> anyhow::Result<Outcome> {
    let pinned = key.map(read_keys).transpose()?;
    let mut is_anchored = pinned.is_some();
    let verified = source.and_then(|source| {
        is_anchored |= source.trusted.is_some();
        let mut verifier = Verifier::new(pinned.or(source.trusted.clone()), witness);
        source.values(|line, value| Ok(verifier.take(line, &value)?))?;
        Ok(verifier.finish()?)
    });
    let summary = match verified {
        Ok(summary) => summary,
        Err(error)
            if error.is::<Breach>()
                || matches!(error.downcast_ref(), Some(JournalError::Damaged(_))) =>
        {
            let line = error.downcast_ref::<Breach>().map(|breach| breach.line);
            match format {
                Format::Json => output::print_json(
                    &json!({"intact": false, "line": line, "problem": error.to_string()}),
                )?,
                Format::Text => output::print(&format!(
                    "{BAD}Not intact:{BAD:#} {}\n",
                    printable(&error.to_string())
                ))?,
            }
            return Ok(Outcome::Problem);
        }
        Err(error) => return Err(error),
    };
    match format {
        Format::Json => {
            let mut report = json!({"intact": true, "signed": !summary.keys.is_empty(), "keysTrusted": is_anchored});
            json_patch::merge(&mut report, &json!(summary));
            output::print_json(&report)?;
        }
        Format::Text => output::print(&describe(&summary, is_anchored))?,
    }
    Ok(Outcome::Fine)
}

fn read_keys(path: &Path) -> anyhow::Result<Vec<PublicKey>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let keys = PublicKey::all_in(manifest::decode(&bytes).unwrap_or_default().as_bytes());
    ensure!(!keys.is_empty(), "{} holds no Ed25519 public key in PEM form", path.display());
    Ok(keys)
}

fn describe(summary: &Summary, is_anchored: bool) -> String {
    if summary.keys.is_empty() {
        let envelopes = counted(summary.unsigned_envelopes as usize, "envelope");
        return format!(
            "{GOOD}Intact but unsigned:{GOOD:#} {envelopes}. A digest shows no damage; it does not show who wrote it.\n"
        );
    }
    let range = match (summary.first, &summary.tip) {
        (Some(first), Some(tip)) => format!(
            "entries {first} to {}, with {}.\nHead: {}",
            tip.last,
            counted(summary.decisions as usize, "decision"),
            tip.hash
        ),
        _ => "no entries.".to_owned(),
    };
    let caveat = if is_anchored {
        ""
    } else {
        ", as the file itself says. Pass --key to hold it to keys that you trust"
    };
    format!("{GOOD}Intact:{GOOD:#} {range}\nSigned by {}{caveat}.\n", joined(&summary.keys, "and"))
}

pub fn replay(source: Source, policies: &[PathBuf], format: Format) -> anyhow::Result<Outcome> {
    let mut errors = Vec::new();
    let trial = load::policies(&load::readable(manifest::read(policies), &mut errors), &mut errors);
    errors.iter().for_each(output::error);
    ensure!(
        errors.is_empty() && trial.is_empty() == policies.is_empty(),
        "--policy must name at least one sound GPUAdmissionPolicy"
    );

    let (mut replayer, mut total, mut changed) = (Replayer::new(trial), 0, Vec::new());
    source.entries(|entry, _| {
        match &entry.body {
            Body::Policy { digest, spec } => replayer.learn(digest.clone(), spec.clone()),
            Body::Decision(evidence) => {
                let again = replayer.decide(&evidence.inputs);
                let again = again.map_err(|digest| {
                    anyhow!(
                        "entry {} needs policy {digest}, which no entry before it holds",
                        entry.seq
                    )
                })?;
                total += 1;
                if (again.outcome, again.code)
                    != (evidence.decision.outcome, evidence.decision.code)
                {
                    changed.push((Line::of(&entry, evidence), again));
                }
            }
            Body::Ledger(_) => {}
        }
        Ok(())
    })?;

    let short = |decision: &Decision| {
        decision
            .code
            .map_or(decision.outcome.to_string(), |code| format!("{} {code}", decision.outcome))
    };
    if format == Format::Json {
        let changed: Vec<_> = changed
            .iter()
            .map(|(recorded, replayed)| json!({"recorded": recorded, "replayed": replayed}))
            .collect();
        output::print_json(&json!({"decisions": total, "changed": changed}))?;
    } else {
        let row = |(line, again): &(Line, Decision)| {
            vec![
                line.id.chars().take(12).collect(),
                line.namespace.clone(),
                line.owner.clone(),
                short(&line.decision),
                short(again),
            ]
        };
        if !changed.is_empty() {
            output::print_table(
                &["ID", "NAMESPACE", "JOB", "WAS", "WOULD BE"],
                changed.iter().map(row),
            )?;
        }
        output::print(&format!(
            "Replayed {}: {} the same, {} different.\n",
            counted(total, "decision"),
            total - changed.len(),
            changed.len()
        ))?;
    }
    Ok(if changed.is_empty() { Outcome::Fine } else { Outcome::Problem })
}
