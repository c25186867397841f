//! Just enough HTTP for a scrape, built so that no client can hold up another.
//!
//! zelith-server guards models: it checks a key, the host and the origin. This one answers anyone,
//! and makes room by closing its oldest connection.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use zelith_server::METRICS_CONTENT_TYPE;

const MAX_REQUEST_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
/// Past this many, the oldest connection is closed: a scrape is over long before it is the oldest.
const MAX_CONNECTIONS: usize = 128;
/// For the whole request, however it is dripped, and for each write of the response.
const PATIENCE: Duration = Duration::from_secs(10);

type Page<'a> = &'a (dyn Fn() -> Arc<str> + Sync);

pub fn serve(listener: &TcpListener, metrics: Page) -> ! {
    let mut open = VecDeque::<Weak<TcpStream>>::new();
    thread::scope(|scope| {
        loop {
            let accepted = listener.accept();
            open.retain(|connection| connection.strong_count() > 0);
            // Accepting fails when descriptors have run out, which closing one cures too.
            if (accepted.is_err() || open.len() >= MAX_CONNECTIONS)
                && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            let started = accepted.and_then(|(stream, _)| {
                let stream = Arc::new(stream);
                open.push_back(Arc::downgrade(&stream));
                thread::Builder::new().spawn_scoped(scope, move || answer(&stream, metrics).ok())
            });
            if started.is_err() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    })
}

/// The method and path of a request, or the status that refuses it.
fn read_request(mut stream: &TcpStream) -> io::Result<Result<(String, String), &'static str>> {
    const TOO_LARGE: &str = "431 Request Header Fields Too Large";
    let deadline = Instant::now() + PATIENCE;
    let mut buffer = vec![0; MAX_REQUEST_BYTES];
    let mut filled = 0;
    while filled < buffer.len() {
        // A timeout of zero is an error, which is what a deadline that has passed should be.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..filled]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(Ok((
                    request.method.unwrap_or_default().into(),
                    path.unwrap_or_default().into(),
                )));
            }
            Err(httparse::Error::TooManyHeaders) => return Ok(Err(TOO_LARGE)),
            Err(_) => return Ok(Err("400 Bad Request")),
        }
    }
    Ok(Err(TOO_LARGE))
}

fn answer(mut stream: &TcpStream, metrics: Page) -> io::Result<()> {
    let request = read_request(stream)?;
    let request = request.as_ref().map(|(method, path)| (method.as_str(), path.as_str()));
    let pointer = || "zelith's metrics are at /metrics\n".into();
    let (status, body) = match request {
        Ok(("GET" | "HEAD", "/metrics")) => ("200 OK", metrics()),
        Ok(("GET" | "HEAD", "/")) => ("200 OK", pointer()),
        Ok(("GET" | "HEAD", _)) => ("404 Not Found", pointer()),
        Ok(_) => ("405 Method Not Allowed", pointer()),
        Err(&status) => (status, pointer()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {METRICS_CONTENT_TYPE}\r\n\
         X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    stream.set_write_timeout(Some(PATIENCE))?;
    let body = if matches!(request, Ok(("HEAD", _))) { "" } else { &body };
    stream.write_all((head + body).as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    // Closing with bytes unread resets the connection, and the client may lose the response.
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut stream.take(4 * MAX_REQUEST_BYTES as u64), &mut io::sink()).map(drop)
}
