//! Requests to a hub.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::{HumanBytes, ProgressBar};
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::variables::{is_on, variable};
use crate::console;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// What the hub says about a file.
pub struct RemoteFile {
    pub commit: Option<String>,
    pub size: Option<u64>,
}

pub struct Client {
    agent: Agent,
    token: Option<String>,
}

impl Client {
    pub fn new(token: Option<String>) -> Self {
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
        let patience = Some(seconds.map_or(DEFAULT_PATIENCE, |s| Duration::from_secs(s.into())));
        let config = Agent::config_builder()
            .tls_config(tls())
            .user_agent(concat!("zelith/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(DEFAULT_PATIENCE))
            .timeout_connect(Some(DEFAULT_PATIENCE))
            .timeout_per_read(patience);
        Self { agent: config.build().new_agent(), token }
    }

    /// Asks about a file without fetching it. `None` if there is no such file.
    pub fn describe(&self, url: &str) -> Result<Option<RemoteFile>> {
        // The hub's own answer names the commit; the file store that it redirects to does not.
        let request = self.agent.head(url).config().max_redirects(0).build();
        let mut response = self.send(request, url)?;
        if response.status().is_redirection() && header(&response, "x-repo-commit").is_none() {
            // A renamed model redirects within the hub first.
            let moved = header(&response, "location").filter(|path| path.starts_with('/'));
            let origin: Vec<&str> = url.splitn(4, '/').take(3).collect();
            let url = moved.map_or_else(|| url.to_owned(), |path| origin.join("/") + path);
            response = self.send(self.agent.head(&url).config().max_redirects(0).build(), &url)?;
        }
        if response.status() == 404 {
            return Ok(None);
        }
        let field = if response.status().is_success() { "content-length" } else { "x-linked-size" };
        let size = header(&response, field).and_then(|size| size.parse().ok());
        Ok(Some(RemoteFile { commit: header(&response, "x-repo-commit").map(Into::into), size }))
    }

    /// Copies a file to `out`, showing progress under `label`.
    pub fn download(
        &self,
        url: &str,
        label: &str,
        size: Option<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let response = self.send(self.agent.get(url), url)?;
        ensure!(response.status() == 200, "{url} answered {}", response.status());
        let size = size.or(response.body().content_length());
        let mut body = progress(label, size)?.wrap_read(response.into_body().into_reader());
        // The cause is kept as text: a broken connection must not pass for a closed output pipe.
        let copied =
            io::copy(&mut body, out).map_err(|error| anyhow!("the download broke off: {error}"))?;
        ensure!(size.is_none_or(|size| size == copied), "the download broke off at byte {copied}");
        Ok(())
    }

    fn send(&self, mut request: RequestBuilder<WithoutBody>, url: &str) -> Result<Response<Body>> {
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = request
            .call()
            .map_err(|error| anyhow!("no answer from {url}: {error}; check the network"))?;
        match response.status().as_u16() {
            401 | 403 => {
                bail!("the hub refused: check the id, or set HF_TOKEN for a private model")
            }
            200..=399 | 404 => Ok(response),
            _ => bail!("{url} answered {}; try again later", response.status()),
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A bar on a terminal, and a single line anywhere else.
fn progress(label: &str, size: Option<u64>) -> Result<ProgressBar> {
    if is_on("HF_HUB_DISABLE_PROGRESS_BARS") {
        return Ok(ProgressBar::hidden());
    }
    let bar = console::byte_progress(label, size)?;
    if bar.is_hidden() {
        let size = size.map(|size| format!(" ({})", HumanBytes(size))).unwrap_or_default();
        console::note(format_args!("downloading {label}{size}"));
    }
    Ok(bar)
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
