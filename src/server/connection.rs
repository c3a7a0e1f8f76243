//! Serves HTTPS connections: the TLS handshake, the timeouts for slow clients, and graceful shutdown.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpListener;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::listener::LimitedListener;
use super::{Shutdown, count_rejection};
use crate::model::describe;

const MAX_CONNECTIONS: usize = 1000;
/// rustls asks for 4 KiB at a time, which without a buffer would make a large review cost dozens of system calls.
const SOCKET_BUFFER: usize = 64 << 10;
/// This also bounds a request's headers.
const HTTP_BUFFER: usize = 32 << 10;
/// How long a client may take to finish the handshake, to finish request headers that it has begun to send, or to
/// accept more of a response.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an idle connection stays open. Go's HTTP client keeps one for 90 s, so with a longer time here we never
/// close a connection that the API server is about to reuse.
const IDLE: Duration = Duration::from_secs(120);
/// How long a shutdown waits for open requests. The API server never waits longer than this for a webhook.
const DRAIN: Duration = Duration::from_secs(30);

/// Accepts connections until [`Shutdown::close`] is called, and then waits for the open requests to be answered.
pub async fn serve_reviews(listener: TcpListener, tls: TlsAcceptor, router: Router, shutdown: Arc<Shutdown>) {
    // Container runtimes often set a soft limit of 1,024 open files, which these connections alone could nearly use up.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let (listener, connections) = (LimitedListener::new(listener, MAX_CONNECTIONS), TaskTracker::new());
    while let Some((stream, permit)) = shutdown.closed.run_until_cancelled(listener.accept()).await {
        let connection = serve(stream, tls.clone(), router.clone(), Arc::clone(&shutdown));
        connections.spawn(async move {
            connection.await;
            drop(permit);
        });
    }
    drop(listener);
    connections.close();
    let _ = timeout(DRAIN, connections.wait()).await;
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    tls: TlsAcceptor,
    router: Router,
    shutdown: Arc<Shutdown>,
) {
    let stream = BufReader::with_capacity(SOCKET_BUFFER, stream);
    let stream = match timeout(STALL_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => {
            tracing::debug!(error = describe(&error), "a TLS handshake failed");
            return count_rejection("handshake");
        }
        Err(_) => return count_rejection("slow-client"),
    };
    let state = Arc::new(AtomicU8::new(WAITING));
    let io = TokioIo::new(TimeoutStream {
        stream,
        state: Arc::clone(&state),
        head_timer: None,
        write_timer: None,
    });
    let (state, router, shutdown) = (&state, &router, &shutdown);
    let service = service_fn(|request| {
        state.store(ANSWERING, Relaxed);
        async move {
            let mut response = router.clone().oneshot(request).await?;
            state.store(WAITING, Relaxed);
            if shutdown.is_draining() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(HTTP_BUFFER);
    // One small buffer is cheaper to encrypt than a list of two, and nobody reads the date.
    builder.writev(false).auto_date_header(false);
    let mut connection = pin!(builder.serve_connection(io, service));
    let closed = shutdown.closed.child_token();
    if closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

const WAITING: u8 = 0;
const READING_HEAD: u8 = 1;
const ANSWERING: u8 = 2;

/// A stream that times out on stalled clients. hyper uses one timeout for both an idle connection and half-sent
/// headers, so this adds a shorter one for the headers, and another for a client that does not read its response. A
/// timer starts only when the stream stalls.
struct TimeoutStream<S> {
    stream: S,
    /// Where the connection is in the current request: `WAITING`, `READING_HEAD` or `ANSWERING`.
    state: Arc<AtomicU8>,
    head_timer: Option<Pin<Box<Sleep>>>,
    write_timer: Option<Pin<Box<Sleep>>>,
}

/// Starts `timer` if it is not running, and returns a timeout error once it fires.
fn stalled<T>(timer: &mut Option<Pin<Box<Sleep>>>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
    ready!(timer.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT))).as_mut().poll(context));
    count_rejection("slow-client");
    Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
}

impl<S: AsyncRead + Unpin> AsyncRead for TimeoutStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match (Pin::new(&mut self.stream).poll_read(context, buffer), self.state.load(Relaxed)) {
            (Poll::Pending, READING_HEAD) => stalled(&mut self.head_timer, context),
            (read @ Poll::Ready(_), WAITING) => {
                self.state.store(READING_HEAD, Relaxed);
                self.head_timer = None;
                read
            }
            (read, _) => read,
        }
    }
}

impl<S: AsyncWrite + Unpin> TimeoutStream<S> {
    fn write<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let written = write(Pin::new(&mut self.stream), context);
        if written.is_pending() {
            return stalled(&mut self.write_timer, context);
        }
        self.write_timer = None;
        written
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TimeoutStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(context, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(context, S::poll_shutdown)
    }
}
