//! `--trace`: the libraries' spans and the device's kernels, in the JSON that Perfetto opens.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;
use zelith_error::lock;
use zelith_runtime::DEVICE_TRACE_TARGET;

use crate::{in_use, output};

const OPENING: &str = "{\"traceEvents\":[";

/// A trace that is being written. Events go straight to the file, so memory stays flat.
#[derive(Clone)]
pub struct Trace(Arc<Mutex<Writer>>);

/// A row of the timeline.
#[derive(PartialEq, Eq, Hash)]
enum Track {
    Thread(ThreadId),
    Context(u64),
}

struct Writer {
    path: PathBuf,
    /// The first error ends the writing, and is reported at the end.
    file: io::Result<BufWriter<LateFile>>,
    start: Instant,
    start_unix_ns: u64,
    tracks: HashMap<Track, usize>,
}

impl Trace {
    pub fn create(path: &Path) -> Result<Self> {
        let file = LateFile::new(path).with_context(|| output::cannot_write(path))?;
        let mut writer = Writer {
            path: path.into(),
            file: Ok(BufWriter::new(file)),
            start: Instant::now(),
            start_unix_ns: SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64,
            tracks: HashMap::new(),
        };
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "zelith" } });
        writer.write(format_args!("{OPENING}\n{process}"));
        Ok(Self(Arc::new(Mutex::new(writer))))
    }

    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        self.clone().with_filter(filter_fn(|metadata| metadata.target().starts_with("zelith")))
    }

    /// Completes the file. Later events are dropped.
    pub fn finish(&self) -> Result<()> {
        let mut writer = self.writer();
        writer.write(format_args!("\n]}}\n"));
        let file =
            std::mem::replace(&mut writer.file, Err(io::Error::other("the trace is closed")));
        file.and_then(|mut file| file.flush()).with_context(|| output::cannot_write(&writer.path))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        lock(&self.0)
    }
}

/// A file that is emptied only by its first write, so that the command can first say what it reads.
struct LateFile {
    path: PathBuf,
    file: Option<File>,
}

impl LateFile {
    fn new(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        if path.exists() && !path.is_file() {
            return Ok(Self { file: Some(File::create(&path)?), path });
        }
        // A long trace could start before a model's last file is known, so this much is made sure.
        if path.exists() {
            let mut start = Vec::new();
            let earlier = File::options().read(true).write(true).open(&path)?;
            earlier.take(OPENING.len() as u64).read_to_end(&mut start)?;
            ensure!(
                start.is_empty() || start == OPENING.as_bytes(),
                "--trace replaces only an earlier trace; choose another name"
            );
        } else {
            output::check_folder_of(&path)?;
        }
        in_use::writes(&path)?;
        Ok(Self { path, file: None })
    }
}

impl Write for LateFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            None if in_use::is_read(&self.path) => Err(io::Error::other("the command reads it")),
            None => self.file.insert(File::create(&self.path)?).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), File::flush)
    }
}

impl Writer {
    fn write(&mut self, text: fmt::Arguments<'_>) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_fmt(text)
        {
            self.file = Err(error);
        }
    }

    /// Adds a slice from `start_ns` after the start of the trace. A launch bears its kernel's name.
    fn slice(
        &mut self,
        track: Track,
        category: &str,
        fields: Fields,
        start_ns: u64,
        duration_ns: u64,
    ) {
        let text = |name| fields.0.get(name).and_then(Value::as_str);
        let next = self.tracks.len() + 1;
        let label = match track {
            Track::Thread(_) => thread::current().name().unwrap_or("worker").to_owned(),
            Track::Context(_) => {
                // Tiles and like cards share a name.
                let known = self.tracks.keys().filter(|it| matches!(it, Track::Context(_)));
                let name = text("device").unwrap_or_default();
                match known.count() {
                    0 => format!("GPU: {name}"),
                    others => format!("GPU: {name} ({})", others + 1),
                }
            }
        };
        let id = *self.tracks.entry(track).or_insert(next);
        if id == next {
            let name = json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": { "name": label } });
            self.write(format_args!(",\n{name}"));
        }
        let slice = json!({
            "ph": "X",
            "name": text("kernel").unwrap_or(category),
            "cat": category,
            "pid": 1,
            "tid": id,
            "ts": start_ns as f64 / 1e3,
            "dur": duration_ns as f64 / 1e3,
            "args": fields.0,
        });
        self.write(format_args!(",\n{slice}"));
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

/// A span that has not ended yet.
struct Open(Instant, Fields);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Trace {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(Open(Instant::now(), fields));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let Some(Open(start, fields)) = span.extensions_mut().remove() else { return };
        let duration_ns = start.elapsed().as_nanos() as u64;
        let mut writer = self.writer();
        let start_ns = start.duration_since(writer.start).as_nanos() as u64;
        writer.slice(
            Track::Thread(thread::current().id()),
            span.name(),
            fields,
            start_ns,
            duration_ns,
        );
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() != DEVICE_TRACE_TARGET {
            return;
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        let [context, start_unix_ns, duration_ns] = ["context", "start_unix_ns", "duration_ns"]
            .map(|name| fields.0.remove(name).and_then(|value| value.as_u64()).unwrap_or(0));
        let mut writer = self.writer();
        let start_ns = start_unix_ns.saturating_sub(writer.start_unix_ns);
        writer.slice(Track::Context(context), "device", fields, start_ns, duration_ns);
    }
}
