//! `.npz` files: zip archives of `.npy` files.

use std::io::{Read, Seek, Write};

use zelith_cpu::Array;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Error, single};

const EXTENSION: &str = ".npy";

/// Whether a file that begins with `start` is an archive rather than a single array.
pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(b"PK")
}

/// An open `.npz` file. An array is read only when it is asked for.
#[derive(Debug)]
pub struct Archive<R> {
    zip: ZipArchive<R>,
    names: Vec<String>,
}

impl<R: Read + Seek> Archive<R> {
    /// Reads the table of contents.
    pub fn open(reader: R) -> Result<Self, Error> {
        let zip = ZipArchive::new(reader).map_err(zip_error)?;
        let mut names = Vec::new();
        for file in zip.file_names() {
            names.extend(file.map_err(zip_error)?.strip_suffix(EXTENSION).map(str::to_owned));
        }
        Ok(Self { zip, names })
    }

    /// The names of the arrays, in the order in which they are stored.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Reads one array, and verifies its checksum.
    pub fn read(&mut self, name: &str) -> Result<Array, Error> {
        let file = self.zip.by_name(&format!("{name}{EXTENSION}"));
        let mut file = file.map_err(|error| match error {
            ZipError::FileNotFound => Error::NoSuchArray(name.to_owned()),
            other => zip_error(other),
        })?;
        let array = single::read(&mut file)?;
        // The checksum is compared only on reaching the end.
        match file.read(&mut [0]) {
            Ok(0) => Ok(array),
            Ok(_) => Err(Error::Archive("there is more data than the header describes".into())),
            Err(error) => Err(Error::Archive(error.to_string())),
        }
    }
}

/// Writes named arrays as `numpy.savez` does, uncompressed.
pub fn write_archive<'a>(
    writer: impl Write + Seek,
    arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
) -> Result<(), Error> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut zip = ZipWriter::new(writer);
    for (name, array) in arrays {
        zip.start_file(format!("{name}{EXTENSION}"), options.large_file(true))
            .map_err(zip_error)?;
        single::write(&mut zip, array)?;
    }
    zip.finish().map(drop).map_err(zip_error)
}

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() => Error::Io(error),
        other => Error::Archive(other.to_string()),
    }
}
