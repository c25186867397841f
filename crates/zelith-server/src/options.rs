//! Who may use a server, and how much.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::error::{invalid, require};
use crate::{Error, Result};

/// For a request's head, for its body, for an idle connection, and for a client that reads nothing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Who may use a server, and how much.
///
/// ```
/// let options = zelith_server::Options::default().api_key("secret").allow_host("gpu.lan");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) key: Option<String>,
    is_open: bool,
    pub(crate) hosts: Vec<String>,
    pub(crate) origins: Vec<String>,
    pub(crate) max_body: usize,
    pub(crate) max_queue: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            key: None,
            is_open: false,
            hosts: Vec::new(),
            origins: Vec::new(),
            max_body: Self::MAX_BODY,
            max_queue: Self::MAX_QUEUE,
        }
    }
}

impl Options {
    #[doc(hidden)]
    pub const MAX_BODY: usize = 8 << 20;
    #[doc(hidden)]
    pub const MAX_QUEUE: usize = 128;

    /// Every route but `/health` then needs `Authorization: Bearer KEY`.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Allows an address other than loopback although there is no key.
    pub fn no_api_key(mut self) -> Self {
        self.is_open = true;
        self
    }

    /// Adds a name by which clients may call the server, or `*` for any. `localhost` and the
    /// server's own address need none.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Adds the origin of a web page that may use the server, such as `http://localhost:3000`, or
    /// `*` for any.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into().trim_end_matches('/').to_owned());
        self
    }

    /// The most bytes in a request's body: 8 MiB by default.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = bytes;
        self
    }

    /// How many requests may wait for each model, beside those that it works on: 128 by default.
    pub fn max_queue(mut self, requests: usize) -> Self {
        self.max_queue = requests.min(u32::MAX as usize);
        self
    }

    /// Refuses what [`Server::run`](crate::Server::run) would, before any model is loaded.
    pub fn check(&self, address: SocketAddr) -> Result<()> {
        match &self.key {
            Some(key) => require!(
                !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
                "an API key is one or more ASCII characters, with no space"
            ),
            None if !self.is_open && !is_loopback(address.ip()) => {
                return Err(Error::NoKey(address));
            }
            None => {}
        }
        let has_port = |host: &str| host.contains(':') && !host.ends_with(']');
        if let Some(host) = self.hosts.iter().find(|it| it.contains('/') || has_port(it)) {
            return Err(invalid!("{host} is no host: give a name alone, such as gpu.lan"));
        }
        let is_origin =
            |it: &str| it.split_once("://").is_some_and(|(_, host)| !host.contains('/'));
        match self.origins.iter().find(|it| *it != "*" && !is_origin(it)) {
            Some(origin) => {
                Err(invalid!("{origin} is no origin: give one such as http://localhost:3000"))
            }
            None => Ok(()),
        }
    }
}

/// `IpAddr::is_loopback` alone misses IPv4's loopback in the form of IPv6, `::ffff:127.0.0.1`.
pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// It leaves the key out.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("hosts", &self.hosts)
            .field("origins", &self.origins)
            .field("max_body", &self.max_body)
            .field("max_queue", &self.max_queue)
            .finish_non_exhaustive()
    }
}
