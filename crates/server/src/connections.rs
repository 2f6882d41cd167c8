//! The accept loop, which also closes idle connections.
//!
//! `axum::serve` has no timeouts. tower-http's layers see only parsed requests, so they cannot time out a client that sends
//! no headers or reads nothing from its socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;

use crate::{Shared, routes};

/// Serves until the server closes, and then until the open replies have been sent.
pub(crate) async fn serve(mut listener: TcpListener, shared: Arc<Shared>) {
    let timeout = shared.config.idle_timeout;
    let service = TowerToHyperService::new(routes::router(shared.clone()));
    let mut http = http1::Builder::new();
    // The header timeout also covers the wait for the next request on a keep-alive connection.
    http.timer(TokioTimer::new()).header_read_timeout(timeout);
    let connections = GracefulShutdown::new();
    loop {
        // axum's `accept` waits out errors, such as having no file descriptor left.
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = shared.closing.notified() => break,
        };
        let _ = tune(&stream, timeout);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(timeout));
        tokio::spawn(
            connections.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone())),
        );
    }
    drop(listener);
    connections.shutdown().await;
}

/// While a request is being answered, only TCP's keep-alive probes show that the client's machine has gone.
fn tune(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let second = Duration::from_secs(1);
    let probes = TcpKeepalive::new().with_time(timeout.max(second)).with_interval((timeout / 8).max(second));
    SockRef::from(stream).set_tcp_keepalive(&probes)
}
