//! Takes connections, and serves the routes on them.

mod guard;
mod routes;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutStream;

use crate::options::PATIENCE;
use crate::state::State;

/// More wait in the system's backlog. With the usual limit of 1,024 files, this leaves enough.
const MAX_CONNECTIONS: usize = 768;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Once `stop` is ready it takes no more connections, and waits for the requests under way.
pub async fn serve(
    listener: std::net::TcpListener,
    state: Arc<State>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let service = TowerToHyperService::new(routes::router(state));
    let (open, places) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    tokio::pin!(stop);
    loop {
        let (stream, place) = tokio::select! {
            () = &mut stop => break,
            accepted = accept(&listener, &places) => accepted,
        };
        // Each token is a small write, which must not wait for the next.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(PATIENCE));
        let connection =
            open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone()));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
    drop(listener);
    open.shutdown().await;
    Ok(())
}

async fn accept(
    listener: &TcpListener,
    places: &Arc<Semaphore>,
) -> (TcpStream, OwnedSemaphorePermit) {
    loop {
        if let (Ok(place), Ok((stream, _))) =
            (places.clone().acquire_owned().await, listener.accept().await)
        {
            return (stream, place);
        }
        // Descriptors have run out, or the client has left.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
