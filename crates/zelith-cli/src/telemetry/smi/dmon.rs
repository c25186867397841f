//! `zelith smi dmon`: nvidia-smi's scrolling table, with its columns.

use std::time::Duration;

use clap::Args;
use zelith_telemetry::{Device, Reading, Snapshot};

use super::fields::{self, Row};
use crate::telemetry::sources::parse_interval;
use crate::telemetry::text::local_time;

#[derive(Args)]
pub struct Dmon {
    /// Seconds between lines
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    pub delay: Duration,
    /// Stop after this many readings
    #[arg(short, long, value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// The columns: p power and temperature, u load, c clocks, v throttling, m memory, e errors, t PCIe traffic
    #[arg(short, long, value_name = "LETTERS", default_value = "puc")]
    #[arg(value_parser = |text: &str| letters(text, "pucvmet"))]
    select: String,
    /// Start each line with D, the date, or T, the time, or both
    #[arg(short, long, value_name = "LETTERS", value_parser = |text: &str| letters(text, "DT"))]
    options: Option<String>,
}

fn letters(text: &str, known: &str) -> Result<String, String> {
    let are_known = !text.is_empty() && text.chars().all(|letter| known.contains(letter));
    if are_known {
        Ok(text.to_owned())
    } else {
        Err(format!("give one or more of the letters {known}"))
    }
}

enum Value {
    /// A field of `--query-gpu`.
    Field(&'static str),
    Own(fn(&Row) -> Option<f64>),
    /// Intel's drivers have no such value.
    Absent,
}

use Value::{Absent, Field, Own};

fn megabytes(rate: &Reading<f64>) -> Option<f64> {
    rate.get().map(|bytes| bytes / 1e6)
}

fn is_too_hot(row: &Row) -> Option<f64> {
    let state = fields::value("clocks_event_reasons.hw_thermal_slowdown", row)?;
    Some((state == "Active").into())
}

/// Each column's letter, heading, unit and value.
const COLUMNS: [(char, &str, &str, Value); 21] = [
    ('p', "pwr", "W", Own(|row| row.device.power_w.get())),
    ('p', "gtemp", "C", Field("temperature.gpu")),
    ('p', "mtemp", "C", Field("temperature.memory")),
    ('u', "sm", "%", Field("utilization.gpu")),
    ('u', "mem", "%", Field("utilization.memory")),
    ('u', "enc", "%", Field("utilization.encoder")),
    ('u', "dec", "%", Field("utilization.decoder")),
    ('u', "jpg", "%", Absent),
    ('u', "ofa", "%", Absent),
    ('c', "mclk", "MHz", Field("clocks.mem")),
    ('c', "pclk", "MHz", Field("clocks.gr")),
    ('v', "pviol", "%", Absent),
    ('v', "tviol", "bool", Own(is_too_hot)),
    ('m', "fb", "MB", Field("memory.used")),
    ('m', "bar1", "MB", Absent),
    ('m', "ccpm", "MB", Absent),
    ('e', "sbecc", "errs", Field("ecc.errors.corrected.volatile.total")),
    ('e', "dbecc", "errs", Field("ecc.errors.uncorrected.volatile.total")),
    ('e', "pci", "errs", Own(|row| row.device.pcie_replays.get().map(|count| count as f64))),
    ('t', "rxpci", "MB/s", Own(|row| megabytes(&row.device.pcie_rx_bytes_per_s))),
    ('t', "txpci", "MB/s", Own(|row| megabytes(&row.device.pcie_tx_bytes_per_s))),
];

impl Dmon {
    /// One line: `mark`, the date and the time if they are wanted, the GPU, and each chosen column.
    fn line(
        &self,
        mark: char,
        [date, time, gpu]: [&str; 3],
        cell: impl Fn(&(char, &str, &str, Value)) -> String,
    ) -> String {
        let mut line = String::from(mark);
        for (letter, text) in [('D', date), ('T', time)] {
            if self.options.as_ref().is_some_and(|options| options.contains(letter)) {
                line += &format!("{text:12}");
            }
        }
        line += &format!("{gpu:>4}");
        for column in COLUMNS.iter().filter(|column| self.select.contains(column.0)) {
            line += &format!(" {:>6}", cell(column));
        }
        line
    }

    pub fn header(&self) -> String {
        let names = self.line('#', ["Date", "Time", "gpu"], |column| column.1.into());
        let units = self.line('#', ["YYYYMMDD", "HH:MM:SS", "Idx"], |column| column.2.into());
        format!("{names}\n{units}")
    }

    pub fn rows(&self, snapshot: &Snapshot, devices: &[(usize, &Device)]) -> Vec<String> {
        let [date, time] = ["%Y%m%d", "%T"].map(|format| local_time(snapshot, format));
        let line = |&(index, device): &(usize, &Device)| {
            let row = Row { snapshot, index, device, process: None };
            self.line(' ', [&date, &time, &index.to_string()], |column| {
                let value = match column.3 {
                    Field(name) => fields::value(name, &row),
                    Own(value) => value(&row).map(|value| format!("{value:.0}")),
                    Absent => None,
                };
                value.unwrap_or_else(|| "-".into())
            })
        };
        devices.iter().map(line).collect()
    }
}
