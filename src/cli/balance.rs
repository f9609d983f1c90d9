//! `gpugate balance`: what a namespace may use, what that costs, and what is left.

use anyhow::bail;
use clap::Args;

use super::output::{self, BOLD, DIM, Format};
use super::{ConnectionArgs, ExitStatus};
use crate::cluster::now;
use crate::model::prose::printable;
use crate::views::balance::BalanceView;
use crate::views::listing::Unavailable;

#[derive(Args)]
pub struct Options {
    /// The namespace. Without it, the context's
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let client = options.connection.open().await?;
    let namespace = options.namespace.as_deref().unwrap_or(client.default_namespace());
    let view = match BalanceView::read(&client, namespace).await {
        Ok(view) => view,
        Err(Unavailable::Forbidden(what)) => {
            bail!("you may not read {what}; name yours with -n, or ask for the role view there")
        }
        Err(Unavailable::Empty(text)) => bail!("{text} Name yours with -n."),
        Err(Unavailable::Unreachable(cause)) => bail!(cause),
        Err(other) => bail!(other.sentence()),
    };
    match options.output {
        Format::Json => output::print_json(&view)?,
        Format::Text => print(&view)?,
    }
    Ok(ExitStatus::Success)
}

fn print(view: &BalanceView) -> std::io::Result<()> {
    let team =
        view.allowance.team.as_ref().map(|team| format!(", team {team}")).unwrap_or_default();
    let heading = printable(&format!("Namespace {}{team}", view.namespace));
    output::print(&format!("{BOLD}{heading}{BOLD:#}\n{DIM}{}{DIM:#}\n", view.freshness(now())))?;
    for table in view.tables() {
        output::print(&format!("\n{BOLD}{}{BOLD:#}\n", table.title))?;
        if table.rows.is_empty() {
            output::print(&format!("{}\n", table.if_empty))?;
        } else {
            let header: Vec<String> =
                table.columns.iter().map(|(name, _)| name.to_uppercase()).collect();
            let rows = table.rows.iter().map(|row| row.iter().map(ToString::to_string).collect());
            output::print_table(&header, rows)?;
        }
    }
    Ok(())
}
