//! The API server and our client both close a connection after 90 idle seconds, so a request can meet one that is closing.

use std::error::Error;
use std::iter::successors;

use hyper::{Method, Request};
use kube::Client;
use kube::client::Body;

/// A client that sends such a read once more. A write follows a read, and so finds a connection that has just been used.
pub fn reconnecting(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let (client, (head, body)) = (client.clone(), request.into_parts());
        async move {
            let again =
                (head.method == Method::GET).then(|| Request::from_parts(head.clone(), Body::empty()));
            match (client.send(Request::from_parts(head, body)).await, again) {
                (Err(error), Some(again)) if was_closed(&error) => client.send(again).await,
                (answer, _) => answer,
            }
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

fn was_closed(error: &(dyn Error + 'static)) -> bool {
    successors(Some(error), |error| (*error).source())
        .filter_map(|cause| cause.downcast_ref::<hyper::Error>())
        .any(hyper::Error::is_incomplete_message)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The server closes its first connection once it has read the request.
    async fn is_answered(method: Method) -> bool {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            for reply in ["", "HTTP/1.1 204 No Content\r\n\r\n"] {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        let client = reconnecting(kube::Config::new(url).try_into().unwrap());
        client.send(Request::builder().method(method).body(Body::empty()).unwrap()).await.is_ok()
    }

    #[tokio::test]
    async fn only_a_read_is_sent_again_when_its_connection_closes() {
        assert_eq!([is_answered(Method::GET).await, is_answered(Method::DELETE).await], [true, false]);
    }
}
