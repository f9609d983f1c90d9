//! Accepting connections, with or without TLS, and draining them at shutdown.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// The API server opens one connection for each request in flight, 200 of them by default.
const MAX_CONNECTIONS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than the 90 s after which the API server drops an idle connection. If we closed it
/// first, a request that was sent at that moment would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until `stop`, then finishes the requests under way.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    stop: CancellationToken,
) {
    let (slots, graceful) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    // Close a connection over the limit at once. Waiting would use up its caller's timeout.
                    let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else { continue };
                    let connection =
                        serve_connection(stream, tls.clone(), router.clone(), graceful.watcher());
                    tokio::spawn(async move {
                        connection.await;
                        drop(slot);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, graceful.shutdown()).await;
}

/// Serves plain HTTP on a thread of its own, so that it answers however busy the webhooks are. The
/// returned future resolves only if that thread fails.
pub fn serve_on_own_thread(
    listener: TcpListener,
    router: Router,
) -> std::io::Result<impl Future<Output = ()>> {
    let listener = listener.into_std()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (alive, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        // This is dropped when the thread ends, which resolves `ended`.
        let _alive = alive;
        runtime.block_on(async {
            if let Ok(listener) = TcpListener::from_std(listener) {
                serve(listener, None, router, CancellationToken::new()).await;
            }
        })
    })?;
    Ok(async {
        let _ = ended.await;
    })
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    watcher: Watcher,
) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve_http(stream, router, watcher).await };
    match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => serve_http(stream, router, watcher).await,
        // A port probe connects and hangs up. Anything else is likely a wrong `caBundle`.
        Ok(Err(error)) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            tracing::warn!(%error, "TLS handshake failed");
        }
        _ => {}
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    watcher: Watcher,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "connection ended");
    }
}
