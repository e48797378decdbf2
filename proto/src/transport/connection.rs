//! A connection to the advisor, which every generated client can be built on.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{BoxFuture, Service};
use tonic::transport::Channel;

use super::address::Address;
use super::credentials::Credentials;
use super::{Fault, greeting};

/// How long one call, or the next message of a stream, may take. Pings find a dead advisor far
/// sooner, so this only has to end the wait for one that is alive and stuck, and can leave room
/// for the report of a large fleet's year.
pub const ANSWER_DEADLINE: Duration = Duration::from_secs(600);

/// Adds the token to each call, limits the wait for its answer, and says why it failed.
#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    made_with: Arc<(Address, Credentials)>,
    deadline: Duration,
}

impl Connection {
    pub(super) fn new(channel: Channel, address: Address, credentials: Credentials) -> Self {
        Self { channel, made_with: Arc::new((address, credentials)), deadline: ANSWER_DEADLINE }
    }
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = Fault;
    type Future = BoxFuture<Self::Response, Fault>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.channel.poll_ready(context).map_err(|error| Fault::of_transport(&error))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (made_with, deadline) = (self.made_with.clone(), self.deadline);
        request
            .headers_mut()
            .extend(made_with.1.authorization.clone().map(|it| (AUTHORIZATION, it)));
        let answer = self.channel.call(request);
        Box::pin(async move {
            let answer = timeout(deadline, answer).await.map_err(|_| Fault::silence(deadline))?;
            let fault = match answer {
                Ok(response) => return Ok(response),
                Err(error) => Fault::of_transport(&error),
            };
            let (address, credentials) = &*made_with;
            Err(greeting::reason(address, credentials).await.unwrap_or(fault))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::Target;
    use crate::v1::GetFleetRequest;
    use crate::v1::query_service_client::QueryServiceClient;

    #[tokio::test]
    async fn a_server_that_never_answers_is_given_up_on() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let target = Target::at(&silent.local_addr().unwrap().to_string());
        let deadline = Duration::from_millis(50);
        let connection = Connection { deadline, ..target.connect().await.unwrap() };
        let asked = QueryServiceClient::new(connection).get_fleet(GetFleetRequest::default()).await;
        assert_eq!(Fault::from(asked.unwrap_err()), Fault::silence(deadline));
    }
}
