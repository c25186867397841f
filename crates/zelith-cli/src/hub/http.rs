//! Single requests to a hub, and what their failures mean.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use iri_string::types::{IriReferenceStr, IriStr};
use ureq::config::RedirectAuthHeaders;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, Error, RequestBuilder, Timeout};

use super::retry::{Failure, Kind};
use super::variables::{self, DEFAULT_TIMEOUT};

pub type Response = ureq::http::Response<Body>;

#[derive(Clone)]
pub struct Http {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    has_answered: Arc<AtomicBool>,
}

impl Http {
    pub fn new(endpoint: &str) -> Result<Self> {
        let config = Agent::config_builder()
            .tls_config(tls())
            .user_agent(concat!("zelith/", env!("CARGO_PKG_VERSION")))
            // Sizes, ranges and checksums all speak of the file's own bytes.
            .accept_encoding("identity")
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(DEFAULT_TIMEOUT))
            .timeout_connect(Some(variables::metadata_timeout().min(DEFAULT_TIMEOUT)))
            .timeout_per_read(Some(variables::download_timeout()));
        Ok(Self {
            agent: config.build().new_agent(),
            endpoint: endpoint.to_owned(),
            token: variables::token()?,
            has_answered: Arc::default(),
        })
    }

    /// It follows no redirect.
    pub fn head(&self, url: &str) -> Result<Response, Failure> {
        let config = self.agent.head(url).config().max_redirects(0);
        self.send(config.timeout_per_read(Some(variables::metadata_timeout())).build(), url)
    }

    /// Asks for the bytes from `start` on. A server may send them all nonetheless.
    pub fn get(&self, url: &str, start: u64) -> Result<Response, Failure> {
        match start {
            0 => self.send(self.agent.get(url), url),
            _ => self.send(self.agent.get(url).header("range", format!("bytes={start}-")), url),
        }
    }

    fn send(
        &self,
        mut request: RequestBuilder<WithoutBody>,
        url: &str,
    ) -> Result<Response, Failure> {
        if let Some(token) = self.token.as_ref().filter(|_| stays_on_host(&self.endpoint, url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = request.call().map_err(|error| Failure {
            kind: self.kind_of(&error),
            cause: format!("no answer from {url}: {error}"),
        })?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(response)
    }

    fn kind_of(&self, error: &Error) -> Kind {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let was_connected = match error {
            Error::Http(_) | Error::BadUri(_) | Error::InvalidProxyUrl => return Kind::Permanent,
            Error::TooManyRedirects | Error::RedirectFailed => return Kind::Permanent,
            Error::Io(error) => [BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof]
                .contains(&error.kind()),
            Error::Timeout(phase) => !matches!(phase, Timeout::Resolve | Timeout::Connect),
            Error::Protocol(_) => true,
            _ => false,
        };
        if was_connected || self.has_answered.load(Ordering::Relaxed) {
            Kind::Transient { pause: None }
        } else {
            Kind::Unreachable
        }
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The failure that an unwanted answer to `url` stands for.
pub fn failure_in(response: &Response, url: &str) -> Failure {
    let cause = format!("{url} answered {}", response.status());
    match (response.status().as_u16(), header(response, "x-error-code")) {
        (_, Some("GatedRepo")) => {
            Failure::permanent("the model is gated: accept its terms on its page, and set HF_TOKEN")
        }
        (401 | 403, _) | (_, Some("RepoNotFound")) => {
            Failure::permanent("the hub refused: check the id, or set HF_TOKEN for a private model")
        }
        (_, Some("RevisionNotFound")) => Failure::permanent(format!(
            "{cause}, as the hub lacks that revision: delete the model's folder in the cache"
        )),
        (404 | 408 | 429 | 500.., _) => match seconds_to_wait(response) {
            Some(seconds) => Failure {
                kind: Kind::Transient { pause: Some(Duration::from_secs(seconds)) },
                cause: format!("{cause}, and asks for a pause of {seconds} s"),
            },
            None => Failure::transient(cause),
        },
        _ => Failure::permanent(cause),
    }
}

/// With a 429, Hugging Face tells when its window ends, as in `ratelimit: "resolvers";r=0;t=55`.
fn seconds_to_wait(response: &Response) -> Option<u64> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let window =
        limit.and_then(|limit| limit.split(';').find_map(|it| it.trim().strip_prefix("t=")));
    header(response, "retry-after").into_iter().chain(window).find_map(|text| text.parse().ok())
}

/// The address to which the answer to `url` redirects.
pub fn redirect_target(response: &Response, url: &str) -> Option<String> {
    let location = IriReferenceStr::new(header(response, "location")?).ok()?;
    Some(location.resolve_against(IriStr::new(url).ok()?.to_absolute()).to_string())
}

/// Whether `to` is on the server of `from`, and no less secure.
pub fn stays_on_host(from: &str, to: &str) -> bool {
    let (Ok(from), Ok(to)) = (from.parse::<Uri>(), to.parse::<Uri>()) else { return false };
    from.authority() == to.authority()
        && (from.scheme() == to.scheme() || to.scheme_str() == Some("https"))
}

/// Trusts what the system trusts, so that a company's own certificates work.
fn tls() -> TlsConfig {
    let config = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(any(windows, target_os = "macos"))]
    let config = config.provider(ureq::tls::TlsProvider::NativeTls);
    #[cfg(not(any(windows, target_os = "macos")))]
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is far lighter to build than AWS-LC"
    )]
    let config =
        config.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    config.build()
}
