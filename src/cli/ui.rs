//! `gpugate ui`: starts the console on loopback.

use anyhow::Context;
use clap::Args;
use tokio::net::TcpListener;

use super::{ExitStatus, InstallationArgs, output};
use crate::console::Console;

#[derive(Args)]
pub struct Options {
    /// The port on 127.0.0.1. Without it, any that is free
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The namespace to start in. Without it, all of them, or the context's if you may not see all
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    installation: InstallationArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let listener = TcpListener::bind(("127.0.0.1", options.port))
        .await
        .with_context(|| format!("cannot listen on port {}", options.port))?;
    let port = listener.local_addr()?.port();
    let (console, url) =
        Console::open(options.installation.into_connection(), port, options.namespace).await?;
    output::print(&format!("The console is at {url} until Ctrl-C.\n"))?;
    console.serve(listener).await;
    Ok(ExitStatus::Success)
}
