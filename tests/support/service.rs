//! Stands in for kube-proxy: spreads new connections over the endpoints, and leaves open ones alone.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

#[derive(Default)]
struct Routing {
    endpoints: Mutex<Vec<SocketAddr>>,
    swallows_replies: AtomicBool,
    cut: Notify,
    is_silent: AtomicBool,
    silenced: Notify,
}

pub struct Service {
    pub port: u16,
    routing: Arc<Routing>,
    accepting: AbortOnDropHandle<()>,
}

impl Service {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, routing) = (listener.local_addr().unwrap().port(), Arc::<Routing>::default());
        let shared = Arc::clone(&routing);
        let accepting = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut endpoints = shared.endpoints.lock();
                if let Some(endpoint) = endpoints.first().copied() {
                    endpoints.rotate_left(1);
                    tokio::spawn(forward(client, endpoint, Arc::clone(&shared)));
                }
            }
        });
        Self { port, routing, accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn add(&self, endpoint: SocketAddr) {
        self.routing.endpoints.lock().push(endpoint);
    }

    pub fn remove(&self, endpoint: SocketAddr) {
        self.routing.endpoints.lock().retain(|it| *it != endpoint);
    }

    pub fn cut_connections(&self) {
        self.routing.cut.notify_waiters();
    }

    /// Makes the open connections, and those made until it is turned off, drop everything for good without closing.
    pub fn silence(&self, is_silent: bool) {
        self.routing.is_silent.store(is_silent, Ordering::SeqCst);
        if is_silent {
            self.routing.silenced.notify_waiters();
        }
    }

    /// Requests on open connections still arrive, but their replies are lost.
    pub fn swallow_replies(&self, swallow: bool) {
        self.routing.swallows_replies.store(swallow, Ordering::SeqCst);
    }
}

async fn forward(mut client: TcpStream, endpoint: SocketAddr, routing: Arc<Routing>) -> std::io::Result<()> {
    let silenced = routing.silenced.notified();
    if routing.is_silent.load(Ordering::SeqCst) {
        return pending().await;
    }
    let mut server = TcpStream::connect(endpoint).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 16 << 10];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            if !routing.swallows_replies.load(Ordering::SeqCst) {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
        () = routing.cut.notified() => Ok(()),
        () = silenced => pending().await,
    }
}
