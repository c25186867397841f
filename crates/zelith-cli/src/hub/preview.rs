//! Reads the start of a file on the hub, and then hangs up.

use std::io::{self, Read};

use super::http::{Http, failure_in};
use super::retry::{Failure, with_retries};

/// Gives `read` the file's bytes, afresh each time that the connection fails it.
pub fn read_start<T>(
    http: &Http,
    url: &str,
    size: Option<u64>,
    read: impl Fn(&mut dyn Read) -> T,
) -> Result<T, Failure> {
    with_retries(|| {
        let response = http.get(url, 0)?;
        if response.status() != 200 {
            return Err(failure_in(&response, url));
        }
        let body = response.into_body().into_reader();
        let mut watched = Watched { body, left: size.unwrap_or(0), fault: None };
        let result = read(&mut watched);
        match watched.fault {
            Some(fault) => Err(Failure::transient(format_args!("{url} broke off: {fault}"))),
            None => Ok(result),
        }
    })
}

/// Tells a broken connection from a file that is itself cut short.
struct Watched<R> {
    body: R,
    /// The bytes that the hub still owes.
    left: u64,
    fault: Option<String>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.body.read(buffer);
        match &result {
            Ok(0) if self.left > 0 && !buffer.is_empty() => {
                self.fault = Some("it ended early".into())
            }
            Ok(count) => self.left = self.left.saturating_sub(*count as u64),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => self.fault = Some(error.to_string()),
        }
        result
    }
}
