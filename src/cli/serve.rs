//! `gpugate serve`: starts the webhooks and the controller, and shuts them down in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{ConnectionArgs, ExitStatus};
use crate::cluster::cache::Cache;
use crate::cluster::client::NamespacedClient;
use crate::controller;
use crate::manifest::{self, load};
use crate::model::labels::is_dns_name;
use crate::model::prose::quoted;
use crate::model::username::service_account;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};
use crate::telemetry::{log, probes, trace};
use crate::tls;
use crate::tls::inject::CaInjector;
use crate::tls::rotator::{CertRotator, CertSource};
use crate::tls::secret::SecretIssuer;
use crate::webhook::handler::AdmissionHandler;
use crate::webhook::{routes, server};

#[derive(Args)]
pub struct Options {
    /// Where to serve POST /mutate and POST /validate, over TLS. :8443 is every interface
    #[arg(long, value_name = "ADDRESS", env = "GPUGATE_LISTEN", default_value = "127.0.0.1:8443")]
    listen: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(
        long,
        value_name = "ADDRESS",
        env = "GPUGATE_ADMIN_LISTEN",
        default_value = "127.0.0.1:8080"
    )]
    admin_listen: String,
    /// Serve tls.crt and tls.key from this folder, and reload them. An empty one gets a fresh set,
    /// with ca.crt. Without it, gpugate keeps a CA in a Secret and issues its own
    #[arg(long, value_name = "DIR", env = "GPUGATE_TLS_DIR")]
    tls_dir: Option<PathBuf>,

    /// Write that folder's ca.crt into the webhooks' registrations
    #[arg(long, env = "GPUGATE_INJECT_CA", requires = "tls_dir", conflicts_with = "policy")]
    inject_ca: bool,

    /// Answer only callers whose client certificate is under a CA in this file
    #[arg(long, value_name = "FILE", env = "GPUGATE_CLIENT_CA")]
    client_ca: Option<PathBuf>,
    /// A name or address for a fresh certificate, beside loopback and the Service. May be repeated
    #[arg(long, value_name = "NAME", env = "GPUGATE_TLS_NAME", value_delimiter = ',')]
    tls_name: Vec<String>,
    /// Take policies and facts from these files or folders, and use no cluster. May be repeated
    #[arg(long, value_name = "PATH", env = "GPUGATE_POLICY", requires = "tls_dir")]
    policy: Vec<PathBuf>,
    /// The settings file
    #[arg(long, value_name = "FILE", env = "GPUGATE_CONFIG")]
    config: Option<PathBuf>,
    /// gpugate's own namespace
    #[arg(short, long, env = "GPUGATE_NAMESPACE", default_value = "gpugate-system")]
    namespace: String,
    /// Namespaces whose pods are not metered, beside gpugate's own and Kueue's
    #[arg(
        long,
        value_name = "NAMES",
        env = "GPUGATE_EXCLUDED_NAMESPACES",
        value_delimiter = ',',
        default_value = "kube-system,kube-public,kube-node-lease,gpu-operator"
    )]
    excluded_namespaces: Vec<String>,
    /// After SIGTERM, keep serving this many seconds while unready, so that the Service can stop sending requests
    #[arg(long, value_name = "SECONDS", env = "GPUGATE_SHUTDOWN_DELAY", default_value_t = 0)]
    shutdown_delay: u64,
    /// What to log
    #[arg(long, value_name = "LEVEL", env = "GPUGATE_LOG", default_value = "info", value_parser = ["error", "warn", "info", "debug"])]
    log: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    log::start(&options.log).context("--log")?;
    tokio::task::block_in_place(trace::start);
    // Each connection needs a file descriptor, and the usual soft limit is lower than the server's
    // own limit on connections.
    let _ = rlimit::increase_nofile_limit(8192);
    let terminated = termination()?;
    let settings = Arc::new(load::settings(options.config.as_deref())?);
    // None of these tasks ends by itself. If one does, the process must not go on without it.
    let mut tasks = JoinSet::new();

    tasks.spawn(return_memory());

    let cache = Arc::new(Cache::default());
    let cluster = if options.policy.is_empty() {
        crate::cluster::follow_api_server();
        let client = options.connection.open().await?;
        cache.follow(&client, Arc::clone(&settings), &mut tasks);
        Some(NamespacedClient { client, namespace: options.namespace.clone() })
    } else {
        cache.publish(read_files(&options.policy, &settings)?);
        tasks.spawn(reread_files(
            options.policy.clone(),
            Arc::clone(&settings),
            Arc::clone(&cache),
        ));
        None
    };

    let rotator = options.rotator(cluster.as_ref(), &settings)?;
    let certificates = Arc::clone(&rotator.resolver);
    let acceptor = certificates.acceptor(options.client_ca.as_deref())?;
    tasks.spawn(rotator.run());

    let (listener, admin) = (bind(&options.listen).await?, bind(&options.admin_listen).await?);
    tracing::info!(webhooks = %listener.local_addr()?, admin = %admin.local_addr()?, "listening");
    let (draining, stop) = (CancellationToken::new(), CancellationToken::new());
    let mut check = JoinSet::new();
    if let Some(cluster) = &cluster {
        let excluded = options.all_excluded_namespaces(&settings)?;
        check.spawn(controller::run(
            cluster.clone(),
            Arc::clone(&cache),
            excluded,
            draining.clone(),
        ));
    }
    let handler =
        Arc::new(AdmissionHandler::new(Arc::clone(&cache), cluster, options.client_ca.is_some()));
    let webhooks = tokio::spawn(server::serve(
        listener,
        Some(acceptor),
        routes::router(handler, draining.clone()),
        stop.clone(),
    ));
    let probe_draining = draining.clone();
    let probes = probes::router(move || match cache.snapshot() {
        _ if probe_draining.is_cancelled() => Some("shutting down"),
        None => Some("policies, Namespaces and queues have not all been listed; the log says why"),
        Some(_) if !certificates.is_ready() => {
            Some("there is no trusted certificate yet; the log says why if this lasts")
        }
        Some(_) => None,
    });
    tasks.spawn(server::serve_on_own_thread(admin, probes)?);

    tokio::select! {
        () = terminated => tracing::info!("shutting down"),
        Some(ended) = check.join_next() => bail!("the AdmissionCheck stopped: {ended:?}"),
        ended = tasks.join_next() => bail!("a background task ended: {ended:?}"),
    }
    draining.cancel();
    tokio::time::sleep(Duration::from_secs(options.shutdown_delay)).await;
    stop.cancel();
    webhooks.await?;
    check.join_next().await.transpose()?;
    log::flush();
    tokio::task::block_in_place(trace::flush);
    Ok(ExitStatus::Success)
}

impl Options {
    fn rotator(
        &self,
        cluster: Option<&NamespacedClient>,
        settings: &Settings,
    ) -> anyhow::Result<CertRotator> {
        let source = match &self.tls_dir {
            Some(folder) => {
                tls::folder::create_if_missing(folder, &self.tls_names())?;
                CertSource::Folder(folder.clone())
            }
            None => {
                let cluster = cluster.context("with no cluster, --tls-dir is needed")?.clone();
                CertSource::Secret(SecretIssuer { cluster, names: self.tls_names() })
            }
        };
        let injects = self.inject_ca || self.tls_dir.is_none();
        let injector = match cluster {
            Some(cluster) if injects => Some(CaInjector::new(cluster.client.clone())),
            _ => None,
        };
        CertRotator::new(source, injector, settings.certificates.clone()).context("--tls-dir")
    }

    fn all_excluded_namespaces(&self, settings: &Settings) -> anyhow::Result<Vec<String>> {
        let of_kueue = service_account(&settings.kueue_username).map(|(namespace, _)| namespace);
        let named = self.excluded_namespaces.iter().map(|name| name.trim());
        let mut names = vec![self.namespace.clone()];
        for name in named.chain(of_kueue).filter(|name| !name.is_empty()) {
            ensure!(is_dns_name(name), "{} is not the name of a namespace", quoted(name));
            names.push(name.to_owned());
        }
        Ok(names)
    }

    fn tls_names(&self) -> Vec<String> {
        let service = format!("gpugate.{}.svc", self.namespace);
        let fixed = ["localhost", "127.0.0.1", "::1", &service].map(str::to_owned);
        fixed.into_iter().chain(self.tls_name.iter().cloned()).collect()
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    let bound = match address.strip_prefix(':') {
        // `[::]` accepts both IPv4 and IPv6, but cannot be bound on a node without IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    bound.with_context(|| format!("cannot listen on {address}"))
}

/// Returns free memory to the system periodically. The allocator does that by itself only during
/// allocations, so the memory of a burst would stay resident in an idle process.
async fn return_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        mimalloc::collect(true);
    }
}

/// Resolves on SIGTERM or Ctrl-C.
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = signal.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

fn read_files(paths: &[PathBuf], settings: &Arc<Settings>) -> anyhow::Result<Snapshot> {
    let (mut snapshot, mut errors) =
        (Snapshot::new(FactSource::ServedFiles, Arc::clone(settings)), Vec::new());
    let documents = load::readable(manifest::read(paths), &mut errors);
    load::add_rules(&mut snapshot, &documents, &mut errors);
    load::add_facts(&mut snapshot, &documents, "default", &mut errors);
    if !errors.is_empty() {
        bail!("{}", errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }
    if snapshot.policies().is_empty() {
        bail!("the files under --policy hold no GPUAdmissionPolicy");
    }
    Ok(snapshot)
}

/// Reloads the files when they change. If one is invalid, or is read while half written, the last
/// valid policies stay in force.
async fn reread_files(paths: Vec<PathBuf>, settings: Arc<Settings>, cache: Arc<Cache>) {
    let mut seen = Vec::new();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let contents = tokio::task::block_in_place(|| manifest::contents(&paths));
        if contents.as_ref().is_none_or(|contents| *contents == seen) {
            continue;
        }
        seen = contents.unwrap_or_default();
        match tokio::task::block_in_place(|| read_files(&paths, &settings)) {
            Ok(snapshot) => cache.publish(snapshot),
            Err(error) => tracing::error!(%error, "keeping the old policies"),
        }
    }
}
