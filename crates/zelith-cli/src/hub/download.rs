//! Brings one file's bytes, going on from where an earlier try broke off.
//!
//! A file that does not match its size, or the SHA-256 or SHA-1 in its ETag, is fetched once more,
//! and then is an error.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use indicatif::{HumanBytes, ProgressBar};

use super::cache::{cannot_write, create_folder_of};
use super::checksum::Checksum;
use super::http::{Http, Response, failure_in, header};
use super::retry::{Backoff, Failure, Kind};
use super::variables;
use crate::{console, interrupt};

pub struct Download {
    pub http: Http,
    pub url: String,
    pub label: String,
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
    /// Where the bytes gather. The caller holds its lock.
    pub partial: PathBuf,
}

impl Download {
    /// If the network fails, or the process is killed, what has arrived stays for the next run.
    /// After Ctrl-C and other failures nothing does.
    pub fn save_as(self, path: &Path) -> Result<()> {
        let (partial, bar) = (self.partial.clone(), self.progress()?);
        let has_checksum = self.checksum.is_some();
        let result = interrupt::deferred(|ctrl_c| {
            let file = self.open().with_context(|| cannot_write(&partial))?;
            let bar = bar.clone();
            ctrl_c.abandon(move || self.complete(&file, &bar))??;
            let rename = || create_folder_of(path).and_then(|()| fs::rename(&partial, path));
            rename().with_context(|| cannot_write(path))
        });
        bar.finish_and_clear();
        let Err(error) = &result else { return result };
        let may_pass = error.downcast_ref().is_some_and(|it: &Failure| it.kind != Kind::Permanent);
        if !(may_pass && has_checksum && fs::metadata(&partial).is_ok_and(|it| it.len() > 0)) {
            let _ = fs::remove_file(&partial);
        }
        result
    }

    /// Only a checksum can vouch for the bytes that another process left.
    fn open(&self) -> io::Result<File> {
        create_folder_of(&self.partial)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(self.checksum.is_none());
        options.open(&self.partial)
    }

    fn complete(&self, file: &File, bar: &ProgressBar) -> Result<(), Failure> {
        let unwritable = |error| self.unwritable(error);
        self.receive_all(file, bar)?;
        if !self.is_intact(file).map_err(unwritable)? {
            bar.suspend(|| {
                console::note(format_args!("{} came damaged; fetching it again", self.label))
            });
            file.set_len(0).map_err(unwritable)?;
            self.receive_all(file, bar)?;
            if !self.is_intact(file).map_err(unwritable)? {
                return Err(Failure::permanent(format!(
                    "{} came damaged twice: it does not match the size and checksum that the hub \
                     states; check the mirror or proxy",
                    self.url
                )));
            }
        }
        file.sync_data().map_err(unwritable)
    }

    /// Tries for as long as the file grows, and a few times more.
    fn receive_all(&self, file: &File, bar: &ProgressBar) -> Result<(), Failure> {
        let length = || file.metadata().map(|it| it.len()).map_err(|error| self.unwritable(error));
        let (mut backoff, mut longest) = (Backoff::default(), length()?);
        while let Err(failure) = self.receive(file, length()?, bar) {
            if length()? > longest {
                (backoff, longest) = (Backoff::default(), length()?);
            }
            // The bar is not held during the pause, or Ctrl-C would have to wait for it.
            thread::sleep(bar.suspend(|| backoff.pause_after(failure))?);
        }
        Ok(())
    }

    /// One request for what follows the first `held` bytes.
    fn receive(&self, mut file: &File, held: u64, bar: &ProgressBar) -> Result<(), Failure> {
        if self.size.is_some_and(|size| held >= size) {
            return Ok(());
        }
        let (response, start) = self.request(held)?;
        file.seek(SeekFrom::Start(start)).map_err(|error| self.unwritable(error))?;
        bar.set_position(start);
        bar.reset_eta();
        // One byte too many shows that the file is wrong, and more could fill the disk.
        let most = self.size.map_or(u64::MAX, |size| (size - start).saturating_add(1));
        let mut body = response.into_body().into_reader().take(most);
        let (mut buffer, mut position) = (vec![0; 1 << 16], start);
        loop {
            let broke_off =
                format_args!("the download of {} broke off at byte {position}", self.label);
            match body.read(&mut buffer) {
                Ok(0) if self.size.is_none_or(|size| position >= size) => return Ok(()),
                Ok(0) => return Err(Failure::transient(broke_off)),
                Err(error) => return Err(Failure::transient(format_args!("{broke_off}: {error}"))),
                Ok(count) => {
                    file.write_all(&buffer[..count]).map_err(|error| self.unwritable(error))?;
                    position += count as u64;
                    bar.set_position(position);
                }
            }
        }
    }

    /// An answer, and the place in the file where its bytes start.
    fn request(&self, held: u64) -> Result<(Response, u64), Failure> {
        let response = self.http.get(&self.url, held)?;
        let range = header(&response, "content-range").unwrap_or_default();
        match response.status().as_u16() {
            200 => Ok((response, 0)),
            206 if range.starts_with(&format!("bytes {held}-")) => Ok((response, held)),
            206 | 416 if held > 0 => self.request(0),
            _ => Err(failure_in(&response, &self.url)),
        }
    }

    fn is_intact(&self, file: &File) -> io::Result<bool> {
        let length = file.metadata()?.len();
        if self.size.is_some_and(|size| size != length) {
            return Ok(false);
        }
        self.checksum.as_ref().map_or(Ok(true), |checksum| checksum.matches(file))
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::permanent(format_args!("{}: {error}", cannot_write(&self.partial)))
    }

    /// A bar on a terminal, and a single line anywhere else.
    fn progress(&self) -> Result<ProgressBar> {
        if variables::hides_progress() {
            return Ok(ProgressBar::hidden());
        }
        let bar = crate::progress::byte_progress(&self.label, self.size)?;
        if bar.is_hidden() {
            let size = self.size.map(|size| format!(" ({})", HumanBytes(size))).unwrap_or_default();
            console::note(format_args!("downloading {}{size}", self.label));
        }
        Ok(bar)
    }
}
