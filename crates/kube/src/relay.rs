//! Reaches the API through a node's connection, so that nothing but SSH need be open to the operator.

use anyhow::Result;
use futures::TryStreamExt;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use skeg_protocol::Body;
use skeg_protocol::calls::{Http, Server};
use tokio_util::io::ReaderStream;

use crate::Api;

/// `send` is handed a call that it may aim at any API server, as often as it needs to.
pub fn relay<F>(send: impl Fn(Box<dyn Fn(Server) -> Http + Send + Sync>) -> F + Clone + Send + 'static) -> Api
where
    F: Future<Output = Result<(u16, Body)>> + Send + 'static,
{
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let send = send.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(body.collect_bytes().await?.into())?;
            let headers = head.headers.iter().map(|(name, value)| Ok((name.to_string(), value.to_str()?.to_owned())));
            let headers = headers.collect::<Result<Vec<_>>>()?;
            let call = move |server| Http {
                server,
                method: head.method.to_string(),
                path: head.uri.to_string(),
                headers: headers.clone(),
                body: body.clone().into(),
            };
            let (status, body) = send(Box::new(call)).await?;
            let body = StreamBody::new(ReaderStream::with_capacity(body, 64 << 10).map_ok(Frame::data));
            anyhow::Ok(Response::builder().status(status).body(body)?)
        }
    });
    Api(kube::Client::new(service, "default"))
}
