//! The drivers' performance counters: the only count of engine time that misses no process.
//!
//! i915's cost the card nothing. While one of xe's is open, the GPU can neither idle nor suspend.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::cards::{Card, Driver};
use super::clocks::Gt;
use super::kernel::Kernel;
use super::{fdinfo, files, query};
use crate::counter::{Counter, Fall};
use crate::load::set_from_engines;
use crate::options::Now;
use crate::reading::Outcome;
use crate::{Cause, Device, EngineClass, Kind, Missing, Reading, Source};

type Event = Box<dyn Read + Send>;

struct EngineCounter {
    tile: u32,
    class: EngineClass,
    busy: Event,
    /// xe's clock for `busy`. i915 counts in nanoseconds.
    total: Option<Event>,
    counter: Counter,
}

impl EngineCounter {
    fn share(&mut self, now: &Now) -> Outcome<f64> {
        let value = |event: &mut Event| {
            let mut bytes = [0; 8];
            event
                .read_exact(&mut bytes)
                .map(|()| u64::from_ne_bytes(bytes))
                .map_err(|e| explain(&e))
        };
        let busy = value(&mut self.busy)?;
        let time = self.total.as_mut().map_or_else(|| Ok(now().as_nanos() as u64), value)?;
        Ok(self.counter.advance(busy, time, Fall::Reset)?.rate())
    }
}

/// One card's counters, opened on first use.
#[derive(Default)]
pub(super) struct Pmu(Option<Outcome<Vec<EngineCounter>>>);

impl Pmu {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.0, Some(Ok(_)))
    }

    pub(super) fn read(
        &mut self,
        kernel: &dyn Kernel,
        root: &Path,
        card: &Card,
        gts: &[Gt],
        now: &Now,
        device: &mut Device,
    ) {
        let integrated = device.kind.get() == Some(Kind::Integrated);
        let open =
            || EventSource::find(kernel, root, card, integrated)?.open_engines(root, card, gts);
        match self.0.get_or_insert_with(open) {
            Ok(engines) => {
                let shares: Vec<_> =
                    engines.iter_mut().map(|e| (e.tile, e.class, e.share(now))).collect();
                set_from_engines(device, &shares, Source::Pmu);
                // Counters die with their driver, so the next sample opens new ones.
                if device.engines.missing().is_some_and(|why| why.cause() == Cause::Failed) {
                    self.0 = None;
                }
            }
            Err(why) => {
                device.engines = Reading::Missing(why.clone());
                device.utilization_percent = Reading::Missing(why.clone());
            }
        }
    }
}

fn explain(error: &io::Error) -> Missing {
    if error.kind() == io::ErrorKind::PermissionDenied {
        Missing::needs_perfmon("the card's own load counters need CAP_PERFMON")
    } else {
        Missing::new(Cause::Failed, format!("cannot read the card's load counters: {error}"))
    }
}

/// A folder under `/sys/bus/event_source/devices`.
struct EventSource<'a> {
    kernel: &'a dyn Kernel,
    folder: PathBuf,
    number: u32,
    cpu: i32,
}

impl<'a> EventSource<'a> {
    fn find(kernel: &'a dyn Kernel, root: &Path, card: &Card, integrated: bool) -> Outcome<Self> {
        let name = match card.driver {
            Driver::I915 if integrated => "i915".to_owned(),
            driver => format!("{}_{}", driver.name(), card.pci).replace(':', "_"),
        };
        let folder = root.join("sys/bus/event_source/devices").join(name);
        let cpus = files::text(&folder.join("cpumask")).unwrap_or_default();
        let cpu = cpus.split([',', '-']).next().and_then(|cpu| cpu.parse().ok()).unwrap_or(0);
        Ok(Self { kernel, number: files::number(&folder.join("type"))?, folder, cpu })
    }

    fn open_engines(&self, root: &Path, card: &Card, gts: &[Gt]) -> Outcome<Vec<EngineCounter>> {
        let mut engines = Vec::new();
        let mut add = |tile, class, busy, total| {
            engines.push(EngineCounter { tile, class, busy, total, counter: Counter::default() });
        };
        if card.driver == Driver::I915 {
            for event in files::names(&self.folder.join("events")) {
                let engine = event.strip_suffix("-busy").unwrap_or_default();
                if let Some(class) = fdinfo::engine_class(engine.trim_end_matches(char::is_numeric))
                {
                    add(0, class, self.open(&event, &[])?, None);
                }
            }
        } else {
            for engine in query::xe_engines(self.kernel, root, card)? {
                let tile =
                    gts.iter().find(|gt| gt.id == u32::from(engine.gt)).map_or(0, |gt| gt.tile);
                let terms = [
                    ("gt", engine.gt),
                    ("engine_class", engine.class_number),
                    ("engine_instance", engine.instance),
                ];
                let busy = self.open("engine-active-ticks", &terms)?;
                add(tile, engine.class, busy, Some(self.open("engine-total-ticks", &terms)?));
            }
        }
        if engines.is_empty() {
            return Err(Missing::unsupported("the driver has no load counters for this card"));
        }
        Ok(engines)
    }

    /// Opens the event that a file describes as `term=0x..`, narrowed by further terms.
    fn open(&self, event: &str, terms: &[(&str, u16)]) -> Outcome<Event> {
        let file = self.folder.join("events").join(event);
        let mut config = 0;
        for term in files::text(&file)?.split(',') {
            let parsed = term
                .split_once("=0x")
                .and_then(|(name, hex)| Some((name, u64::from_str_radix(hex, 16).ok()?)));
            let (name, value) = parsed.ok_or_else(|| files::garbled(&file))?;
            config |= self.place(name, value)?;
        }
        for &(name, value) in terms {
            config |= self.place(name, value.into())?;
        }
        self.kernel.open_counter(self.number, config, self.cpu).map_err(|error| explain(&error))
    }

    /// Shifts `value` to the bits that the term's file gives as `config:12-19`.
    fn place(&self, term: &str, value: u64) -> Outcome<u64> {
        if term == "config" {
            return Ok(value);
        }
        let file = self.folder.join("format").join(term);
        let bits = files::text(&file)?;
        let shifted =
            || value.checked_shl(bits.strip_prefix("config:")?.split('-').next()?.parse().ok()?);
        shifted().ok_or_else(|| files::garbled(&file))
    }
}
