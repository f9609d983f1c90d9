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
const MOST_CONNECTIONS: usize = 2048;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which the API server drops an idle connection. If we closed first, a
/// request could be sent into the close, and fail.
const IDLE: Duration = Duration::from_secs(120);
const DRAIN: Duration = Duration::from_secs(10);

/// Serves until `stop`, then finishes the requests under way.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    stop: CancellationToken,
) {
    let (slots, graceful) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), GracefulShutdown::new());
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    // One too many is closed at once. Left waiting, it would use up its caller's time.
                    let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else { continue };
                    let connection =
                        connect(stream, tls.clone(), router.clone(), graceful.watcher());
                    tokio::spawn(async move { (connection.await, slot) });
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
    let _ = timeout(DRAIN, graceful.shutdown()).await;
}

/// On a thread of its own, so that it answers however busy the others are. Ends only on a failure.
pub fn serve_apart(
    listener: TcpListener,
    router: Router,
) -> std::io::Result<impl Future<Output = ()>> {
    let (listener, runtime) =
        (listener.into_std()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let (alive, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        let _alive = alive;
        runtime.block_on(async {
            if let Ok(listener) = TcpListener::from_std(listener) {
                serve(listener, None, router, CancellationToken::new()).await;
            }
        })
    })?;
    Ok(async { drop(ended.await) })
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, watcher: Watcher) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return speak(stream, router, watcher).await };
    match timeout(HANDSHAKE, tls.accept(stream)).await {
        Ok(Ok(stream)) => speak(stream, router, watcher).await,
        // A port probe connects and hangs up. Anything else is likely a wrong `caBundle`.
        Ok(Err(error)) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            tracing::warn!(%error, "TLS handshake failed");
        }
        _ => {}
    }
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    watcher: Watcher,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "connection ended");
    }
}
