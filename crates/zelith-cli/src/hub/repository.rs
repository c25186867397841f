//! A model of the hub: its files come from the cache, or else through it.
//!
//! A file is remembered as absent if the hub answers `x-error-code: EntryNotFound`, or a bare 404
//! while its listing lacks the file. A mirror that has no listing, and answers a bare 404 for a
//! made-up name too, gets a warning and no mark. An empty mark in `.no_exist` may stem from any
//! 404, so the hub is asked about that file once more.

use std::cell::OnceCell;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::cache::{BRANCH, Cache, Entry, is_commit};
use super::client::{Answer, Client, RemoteFile};
use super::download::Download;
use super::retry::{Failure, Kind, with_retries};
use super::{checksum, listing, preview, variables};
use crate::console;

pub enum Lookup {
    Found(PathBuf),
    Absent,
    /// It is not cached, and for this reason there is no learning whether the model has it.
    Unknown(String),
}

pub struct Repository {
    pub cache: Cache,
    id: String,
    /// All files come from one commit, even if another process moves the cache on.
    commit: OnceCell<String>,
    client: OnceCell<Client>,
    /// Set once the hub proved to be out of reach, so that each file need not find that out again.
    unreachable: OnceCell<Failure>,
}

impl Repository {
    pub fn new(id: &str) -> Result<Self> {
        let cache = Cache::new(id)?;
        Ok(Self {
            commit: cache.commit().map(OnceCell::from).unwrap_or_default(),
            cache,
            id: id.to_owned(),
            client: OnceCell::new(),
            unreachable: OnceCell::new(),
        })
    }

    pub fn is_cached(&self, file: &str) -> bool {
        matches!(self.entry(file), Entry::File(_))
    }

    /// Where `file` lies, or would if the model had it.
    pub fn place_of(&self, file: &str) -> Option<PathBuf> {
        Some(self.cache.snapshot(self.commit.get()?, file))
    }

    /// Downloads `file` unless it is cached.
    pub fn fetch(&self, file: &str) -> Result<Lookup> {
        let is_reported_absent = match self.entry(file) {
            Entry::File(path) => return Ok(Lookup::Found(path)),
            Entry::Absent => return Ok(Lookup::Absent),
            Entry::ReportedAbsent => true,
            Entry::Unknown => false,
        };
        let without_hub =
            |why| if is_reported_absent { Lookup::Absent } else { Lookup::Unknown(why) };
        if let Some(variable) = variables::offline() {
            return Ok(without_hub(format!("it is not cached, and {variable} is set")));
        }
        if let Some(failure) = self.unreachable.get() {
            return Ok(without_hub(failure.to_string()));
        }

        let client = self.client()?;
        let ask = || client.describe(self.revision(), file);
        // A mark is most likely right, so checking it must not hold up a model that is cached.
        match if is_reported_absent { ask() } else { with_retries(ask) } {
            Ok(Answer::File(remote)) => self.download(file, remote).map(Lookup::Found),
            Ok(Answer::Absent { commit }) => {
                if let Some(commit) = self.choose_commit(commit) {
                    self.cache.mark_absent(commit, file);
                }
                Ok(Lookup::Absent)
            }
            Ok(Answer::Unsure) => Ok(Lookup::Unknown(
                "the hub answered 404, without confirming that the model has no such file".into(),
            )),
            Err(failure) if failure.kind == Kind::Unreachable => {
                Ok(without_hub(self.unreachable.get_or_init(|| failure).to_string()))
            }
            Err(failure) if is_reported_absent => Ok(Lookup::Unknown(failure.to_string())),
            Err(failure) => Err(failure.into()),
        }
    }

    pub fn cached_names(&self) -> Vec<String> {
        self.place_of("").map(|snapshot| listing::names_under(&snapshot)).unwrap_or_default()
    }

    /// The names of its files. A commit's are asked for only once.
    pub fn list(&self) -> Result<Vec<String>> {
        if let Some(names) = self.commit.get().and_then(|commit| self.cache.listing(commit)) {
            return Ok(names);
        }
        let no_hub = match variables::offline() {
            Some(variable) => format!("{variable} is set"),
            None => {
                let client = self.client()?;
                match with_retries(|| client.list(self.revision())) {
                    Ok((commit, names)) => {
                        if let Some(commit) = self.choose_commit(commit) {
                            self.cache.set_listing(commit, &names);
                        }
                        return Ok(names);
                    }
                    Err(failure) if failure.kind == Kind::Unreachable => {
                        self.unreachable.get_or_init(|| failure).to_string()
                    }
                    Err(failure) => return Err(failure.into()),
                }
            }
        };
        let cached = self.cached_names();
        ensure!(!cached.is_empty(), "none is cached, and {no_hub}");
        console::note(format_args!("choosing among the cached files, as {no_hub}"));
        Ok(cached)
    }

    /// Gives `read` a file that is not cached, and its length. Nothing is stored.
    pub fn read_start<T>(&self, file: &str, read: impl Fn(&mut dyn Read, u64) -> T) -> Result<T> {
        if let Some(variable) = variables::offline() {
            bail!("it is not cached, and {variable} is set");
        }
        let client = self.client()?;
        let answer = with_retries(|| client.describe(self.revision(), file))?;
        let Answer::File(RemoteFile { commit, size, .. }) = answer else {
            bail!("the hub has no such file");
        };
        let url = client.url(self.choose_commit(commit).unwrap_or(BRANCH), file);
        let read = |body: &mut dyn Read| read(body, size.unwrap_or(u64::MAX));
        Ok(preview::read_start(&client.http, &url, size, read)?)
    }

    fn revision(&self) -> &str {
        self.commit.get().map_or(BRANCH, String::as_str)
    }

    fn download(&self, file: &str, remote: RemoteFile) -> Result<PathBuf> {
        let RemoteFile { commit, size, checksum } = remote;
        let no_hub = || format!("{} does not answer as a hub does", variables::endpoint());
        let commit = self.choose_commit(commit).with_context(no_hub)?;
        self.cache.remove_mark(commit, file);
        let name = match &checksum {
            Some(checksum) => checksum.as_str().to_owned(),
            None => checksum::name_for(commit, file),
        };

        let _lock = self.cache.lock(&name, file);
        let path = self.cache.snapshot(commit, file);
        // The process that held the lock may have brought it.
        if !path.is_file() {
            let client = self.client()?;
            let (http, url) = (client.http.clone(), client.url(commit, file));
            let (label, partial) = (file.to_owned(), self.cache.partial(&name));
            Download { http, url, label, size, checksum, partial }.save_as(&path)?;
        }
        if self.cache.commit().is_none() {
            self.cache.set_commit(commit)?;
        }
        Ok(path)
    }

    /// The commit in use. The first one that the hub `named` becomes it.
    fn choose_commit(&self, named: Option<String>) -> Option<&str> {
        if let Some(commit) = named.filter(|commit| is_commit(commit)) {
            self.commit.get_or_init(|| commit);
        }
        self.commit.get().map(String::as_str)
    }

    fn entry(&self, file: &str) -> Entry {
        self.commit.get().map_or(Entry::Unknown, |commit| self.cache.entry(commit, file))
    }

    fn client(&self) -> Result<&Client> {
        match self.client.get() {
            Some(client) => Ok(client),
            None => Client::new(&self.id).map(|client| self.client.get_or_init(|| client)),
        }
    }
}
