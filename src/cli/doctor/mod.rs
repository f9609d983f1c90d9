//! `gpugate doctor`: whether this installation can do its job.

mod check;
mod webhook;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::output::{self, BAD, Format, GOOD, WARN};
use super::{Home, Outcome};
use crate::cluster::client::ApiError;
use crate::model::prose::{counted, printable};

#[derive(Args)]
pub struct Options {
    /// Where to try a Job, as a dry run, to see whether the API server reaches the webhook
    #[arg(short, long, default_value = "default")]
    namespace: String,

    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,

    #[command(flatten)]
    home: Home,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    Warning,
    Failed,
    /// The caller was not allowed to look.
    Unknown,
}

#[derive(Serialize)]
struct Line {
    topic: &'static str,
    status: Health,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Notes {
    topic: &'static str,
    lines: Vec<Line>,
}

impl Notes {
    fn ok(&mut self, message: impl Into<String>) {
        self.lines.push(Line {
            topic: self.topic,
            status: Health::Ok,
            message: message.into(),
            fix: None,
        });
    }

    fn add(&mut self, status: Health, message: impl Into<String>, fix: impl Into<String>) {
        self.lines.push(Line {
            topic: self.topic,
            status,
            message: message.into(),
            fix: Some(fix.into()),
        });
    }

    /// One thing that the caller may not see does not hide the others.
    async fn look(
        &mut self,
        topic: &'static str,
        look: impl AsyncFnOnce(&mut Self) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        self.topic = topic;
        match look(self).await {
            Err(error) if error.has_code(403) => {
                self.add(
                    Health::Unknown,
                    error.to_string(),
                    "Run this as a cluster administrator.",
                );
                Ok(())
            }
            other => other,
        }
    }
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (home, mut notes) = (options.home.open().await?, Notes::default());
    let client = &home.client;
    notes.look("registration", async |notes| webhook::registration(&home, notes).await).await?;
    notes.look("order", async |notes| webhook::order(client, notes).await).await?;
    notes.look("certificate", async |notes| webhook::certificate(client, notes).await).await?;
    notes
        .look("webhook", async |notes| webhook::reach(&home, &options.namespace, notes).await)
        .await?;
    notes.look("kueue", async |notes| check::kueue(client, notes).await).await?;
    notes.look("leader", async |notes| check::leader(&home, notes).await).await?;
    notes.look("check", async |notes| check::active_and_attached(&home, notes).await).await?;
    notes.look("policies", async |notes| check::policies(client, notes).await).await?;

    let count = |status| notes.lines.iter().filter(|line| line.status == status).count();
    let (failed, unknown) = (count(Health::Failed), count(Health::Unknown));
    if options.output == Format::Json {
        output::print_json(&json!({"healthy": failed + unknown == 0, "checks": notes.lines}))?;
    } else {
        let lines: String = notes.lines.iter().map(describe).collect();
        let unseen = if unknown > 0 { format!(", {unknown} not seen") } else { String::new() };
        let (failures, warnings) =
            (counted(failed, "failure"), counted(count(Health::Warning), "warning"));
        output::print(&format!("{lines}\n{failures}, {warnings}{unseen}.\n"))?;
    }
    Ok(match (failed, unknown) {
        (0, 0) => Outcome::Fine,
        (0, _) => Outcome::CouldNotRun,
        _ => Outcome::Problem,
    })
}

fn describe(Line { topic, status, message, fix }: &Line) -> String {
    let (style, word) = match status {
        Health::Ok => (GOOD, "ok"),
        Health::Warning => (WARN, "warning"),
        Health::Failed => (BAD, "FAILED"),
        Health::Unknown => (WARN, "unknown"),
    };
    let fix = fix.iter().map(|fix| format!("{:22}Fix: {}\n", "", printable(fix)));
    format!("{style}{word:9}{style:#}{topic:13}{}\n{}", printable(message), fix.collect::<String>())
}
