//! The Query interfaces of EC2 and of Elastic Load Balancing: signing, retries and pages.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use reqwest::{Certificate, StatusCode, Url};
use skeg_state::s3::{Profile, credentials_of};

use super::xml::Xml;
use crate::cloud::{self, Http, Refusal};
use crate::retry::{Failure, with_backoff};

const THROTTLED: [&str; 4] = ["RequestLimitExceeded", "Throttling", "ThrottlingException", "PriorRequestNotComplete"];

#[derive(Clone, Copy)]
enum Service {
    Ec2,
    Balancing,
}

impl Service {
    /// Its name in signatures and host names, its name in variables, and its version.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Ec2 => ["ec2", "EC2", "2016-11-15"],
            Self::Balancing => ["elasticloadbalancing", "ELASTIC_LOAD_BALANCING_V2", "2015-12-01"],
        }
    }
}

#[derive(Clone)]
pub struct Call {
    service: Service,
    action: &'static str,
    parameters: Vec<(String, String)>,
    passing: Vec<&'static str>,
}

pub fn ec2(action: &'static str) -> Call {
    Call { service: Service::Ec2, action, parameters: Vec::new(), passing: Vec::new() }
}

pub fn balancing(action: &'static str) -> Call {
    Call { service: Service::Balancing, ..ec2(action) }
}

impl Call {
    pub fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    pub fn maybe(self, name: impl Into<String>, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// Each value gets its number, from 1, in place of the `#` in `pattern`.
    pub fn list(self, pattern: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        (1..)
            .zip(values)
            .fold(self, |call, (number, value)| call.with(pattern.replace('#', &number.to_string()), value))
    }

    /// The prefix of one more item in a list of structures, each of which has the field `first`.
    pub fn next(&self, list: &str, first: &str) -> String {
        let is_item = |name: &str| {
            name.strip_prefix(list).and_then(|rest| rest.splitn(3, '.').nth(2)).is_some_and(|field| field == first)
        };
        format!("{list}.{}", self.parameters.iter().filter(|(name, _)| is_item(name)).count() + 1)
    }

    pub fn filter(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let item = self.next("Filter", "Name");
        self.with(format!("{item}.Name"), name).list(&format!("{item}.Value.#"), values)
    }

    /// `kind` is EC2's name for what gets the tags.
    pub fn tagged(self, kind: &str, tags: &[(String, String)]) -> Self {
        let item = self.next("TagSpecification", "ResourceType");
        self.with(format!("{item}.ResourceType"), kind).tags(&format!("{item}.Tag"), tags)
    }

    pub fn tags(self, list: &str, tags: &[(String, String)]) -> Self {
        let call = self.list(&format!("{list}.#.Key"), tags.iter().map(|(key, _)| key));
        call.list(&format!("{list}.#.Value"), tags.iter().map(|(_, value)| value))
    }

    /// An error whose code ends so will pass: what was just made takes a while to be known everywhere.
    pub fn despite(mut self, ending: &'static str) -> Self {
        self.passing.push(ending);
        self
    }
}

pub struct Api {
    pub region: String,
    credentials: AwsCredentialProvider,
    endpoints: [Url; 2],
    http: Http,
    timeout: Duration,
}

impl Api {
    pub fn new(settings: &skeg_spec::Aws, timeout: Duration) -> Result<Self> {
        let (file, region) = (settings.credentials_file.as_deref(), settings.region.clone());
        let profile = file.map_or_else(|| Profile::named(settings.profile.as_deref()), Profile::keys_in)?;
        let endpoint = |service: Service| {
            let ([host, variable, _], country) = (service.names(), if region.starts_with("cn-") { ".cn" } else { "" });
            let own = profile.setting(&[&format!("AWS_ENDPOINT_URL_{variable}"), "AWS_ENDPOINT_URL"], "endpoint_url");
            cloud::endpoint(&own.unwrap_or_else(|| format!("https://{host}.{region}.amazonaws.com{country}")))
        };
        let endpoints = [endpoint(Service::Ec2)?, endpoint(Service::Balancing)?];
        let authorities = profile.ca_bundle()?.map(|pem| Certificate::from_pem_bundle(&pem)).transpose()?;
        let credentials = credentials_of(&profile, settings.profile.is_some() || file.is_some())?;
        Ok(Self { region, credentials, endpoints, http: Http::new(authorities.unwrap_or_default())?, timeout })
    }

    async fn sign(&self, call: &Call) -> Result<reqwest::RequestBuilder> {
        let credential = self.credentials.get_credential().await.map_err(|error| match error {
            object_store::Error::Generic { source, .. } => anyhow!(source),
            error => error.into(),
        })?;
        let ([service, _, version], url) = (call.service.names(), &self.endpoints[call.service as usize]);
        let mut form = form_urlencoded::Serializer::new(String::new());
        let body = form.extend_pairs([("Action", call.action), ("Version", version)]).extend_pairs(&call.parameters);
        let (body, kind) = (body.finish(), "application/x-www-form-urlencoded; charset=utf-8");
        let mut request = http::Request::post(url.as_str()).header("content-type", kind).body(body.clone().into())?;
        AwsAuthorizer::new(&credential, service, &self.region).try_authorize(&mut request, None)?;
        Ok(self.http.client.post(url.clone()).headers(request.into_parts().0.headers).body(body))
    }

    /// After a passing failure the call may or may not have taken effect.
    pub async fn once(&self, call: &Call) -> Result<Xml, Failure> {
        let (status, body) = self.http.exchange(self.sign(call).await?).await?;
        let (reply, action) = (Xml::parse(&body).unwrap_or_default(), call.action);
        if status.is_success() && reply.name == format!("{action}Response") {
            return Ok(match call.service {
                Service::Ec2 => reply,
                Service::Balancing => reply.at(&format!("{action}Result")).clone(),
            });
        }
        let error = reply.at(if reply.name == "ErrorResponse" { "Error" } else { "Errors/Error" });
        let (code, message) = (error.text("Code"), error.text("Message").into());
        let cause = match code {
            "" => anyhow!("an unreadable reply, with {status}"),
            code => Refusal { code: code.into(), message }.into(),
        };
        // A lack of capacity counts as the server's fault, but lasts for hours.
        let will_pass = (status.is_server_error() && !code.starts_with("Insufficient"))
            || status == StatusCode::TOO_MANY_REQUESTS
            || THROTTLED.iter().chain(&call.passing).any(|ending| code.ends_with(ending));
        let cause = cause.context(format!("AWS, {action}"));
        Err(if will_pass { Failure::passing(cause) } else { Failure::Final(cause) })
    }

    /// For a call that does no harm if it takes effect twice.
    pub async fn send(&self, call: Call) -> Result<Xml> {
        with_backoff(self.timeout, || self.once(&call)).await
    }

    /// The items of `list` on every page.
    pub async fn all(&self, call: Call, list: &str) -> Result<Vec<Xml>> {
        let (mut all, mut token) = (Vec::new(), None);
        let (asking, answer, call) = match (call.service, call.action) {
            (Service::Balancing, _) => ("Marker", "NextMarker", call),
            (_, "DescribeRouteTables") => ("NextToken", "nextToken", call.with("MaxResults", 100)),
            _ => ("NextToken", "nextToken", call.with("MaxResults", 1000)),
        };
        loop {
            let page = self.send(call.clone().maybe(asking, token)).await?;
            all.extend_from_slice(page.items(list));
            token = match page.text(answer) {
                "" => return Ok(all),
                next => Some(next.to_owned()),
            };
        }
    }

    /// Makes what `find` does not find, and looks again before each new try. The reply has the thing at `path`.
    pub async fn ensure<F>(&self, find: impl Fn() -> F, create: Call, path: &str) -> Result<Xml>
    where
        F: Future<Output = Result<Option<Xml>>>,
    {
        let attempt = || async {
            match find().await? {
                Some(found) => Ok(found),
                None => Ok(self.once(&create).await?.at(path).clone()),
            }
        };
        with_backoff(self.timeout, attempt).await.context("cannot set up what the machines share")
    }
}
