//! What a hub says about the files of one model.

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::checksum::Checksum;
use super::http::{Http, Response, failure_in, header, redirect_target, stays_on_host};
use super::retry::Failure;
use super::variables;

const MAX_REDIRECTS: usize = 10;
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// A file that no model has.
const NO_SUCH_FILE: &str = "zelith-no-such-file";

pub enum Answer {
    File(RemoteFile),
    Absent {
        commit: Option<String>,
    },
    /// A 404 from a mirror that has no way to tell an absent file from a failure.
    Unsure,
}

pub struct RemoteFile {
    pub commit: Option<String>,
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
}

/// A part of the answer to `/api/models`.
#[derive(Deserialize)]
struct Listing {
    sha: Option<String>,
    siblings: Vec<ListedFile>,
}

#[derive(Deserialize)]
struct ListedFile {
    rfilename: String,
}

pub struct Client {
    pub http: Http,
    endpoint: String,
    id: String,
}

impl Client {
    pub fn new(id: &str) -> Result<Self> {
        let endpoint = variables::endpoint();
        Ok(Self { http: Http::new(&endpoint)?, endpoint, id: id.to_owned() })
    }

    pub fn url(&self, revision: &str, file: &str) -> String {
        let file = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.id)
    }

    /// Asks about a file without fetching it.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Answer, Failure> {
        let url = self.url(revision, file);
        let response = self.head_within_hub(&url)?;
        let commit = header(&response, "x-repo-commit").map(str::to_owned);
        if response.status().is_success() || response.status().is_redirection() {
            // A redirect's own length and ETag are not those of the file.
            let own = |name| header(&response, name).filter(|_| response.status().is_success());
            let size = header(&response, "x-linked-size").or(own("content-length"));
            let etag = header(&response, "x-linked-etag").or(own("etag"));
            return Ok(Answer::File(RemoteFile {
                commit,
                size: size.and_then(|size| size.parse().ok()),
                checksum: etag.and_then(Checksum::from_etag),
            }));
        }
        if header(&response, "x-error-code") == Some("EntryNotFound") {
            return Ok(Answer::Absent { commit });
        }
        if is_bare_404(&response)
            && let Some(answer) = self.explain_bare_404(revision, file)?
        {
            return Ok(answer);
        }
        Err(failure_in(&response, &url))
    }

    /// Follows a renamed model or a mirror, but stops short of the file store, whose answer names
    /// neither the commit nor the checksum.
    fn head_within_hub(&self, start: &str) -> Result<Response, Failure> {
        let mut url = start.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.http.head(&url)?;
            if !response.status().is_redirection() || header(&response, "x-linked-etag").is_some() {
                return Ok(response);
            }
            let names_commit = header(&response, "x-repo-commit").is_some();
            match redirect_target(&response, &url) {
                Some(next) if stays_on_host(&url, &next) || !names_commit => url = next,
                _ => return Ok(response),
            }
        }
        Err(Failure::permanent(format!("{start} redirects more than {MAX_REDIRECTS} times")))
    }

    /// A proxy that fails can answer a bare 404, and so do mirrors that drop the hub's headers.
    /// `None` if it was a failure.
    fn explain_bare_404(&self, revision: &str, file: &str) -> Result<Option<Answer>, Failure> {
        if let Ok((sha, names)) = self.list(revision) {
            let is_listed = names.iter().any(|name| name == file);
            return Ok((!is_listed).then_some(Answer::Absent { commit: sha }));
        }
        let surely_absent = self.head_within_hub(&self.url(revision, NO_SUCH_FILE))?;
        Ok(is_bare_404(&surely_absent).then_some(Answer::Unsure))
    }

    /// The commit that `revision` is, and the sorted names of its files.
    pub fn list(&self, revision: &str) -> Result<(Option<String>, Vec<String>), Failure> {
        let url = format!("{}/api/models/{}/revision/{revision}", self.endpoint, self.id);
        let response = self.http.get(&url, 0)?;
        let no_listing = || {
            Failure::permanent(format_args!(
                "{url} gives no listing: check the id, or name the file, as in {}:FILE.gguf",
                self.id
            ))
        };
        if is_bare_404(&response) {
            return Err(no_listing());
        }
        if response.status() != 200 {
            return Err(failure_in(&response, &url));
        }
        let body = response.into_body().read_to_vec();
        let body = body.map_err(|error| Failure::transient(format_args!("{url}: {error}")))?;
        let listing = serde_json::from_slice(&body).ok();
        let Listing { sha, siblings } =
            listing.filter(|it: &Listing| !it.siblings.is_empty()).ok_or_else(no_listing)?;
        let mut names: Vec<String> = siblings.into_iter().map(|file| file.rfilename).collect();
        names.sort();
        Ok((sha, names))
    }
}

fn is_bare_404(response: &Response) -> bool {
    response.status() == 404 && header(response, "x-error-code").is_none()
}
