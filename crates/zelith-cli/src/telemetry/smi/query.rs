//! `--query-gpu` and `--query-compute-apps`, in nvidia-smi's CSV layout.

use anyhow::{Context, Result};
use clap::ValueEnum;
use zelith_telemetry::{Device, Snapshot};

use super::fields::{self, Field, GPU_FIELDS, PROCESS_FIELDS, Row};
use crate::console::printable;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Comma-separated values
    Csv,
    /// Without the line of field names
    Noheader,
    /// Without a unit after each number
    Nounits,
}

pub fn help() -> String {
    let list = |fields: &[Field]| -> String {
        let line = |field: &Field| {
            let others = field.names[1..].iter().map(|name| format!(", {name}"));
            format!("  {}{}\n", field.heading(), others.collect::<String>())
        };
        fields.iter().map(line).collect()
    };
    format!(
        "--query-gpu:\n{}\n--query-compute-apps:\n{}\nnvidia-smi's other fields are taken too, and read [N/A].",
        list(GPU_FIELDS),
        list(PROCESS_FIELDS)
    )
}

struct Column {
    heading: String,
    /// `None` for a field of nvidia-smi's that has no value here.
    field: Option<&'static Field>,
}

pub struct Query {
    columns: Vec<Column>,
    per_process: bool,
    format: Vec<Format>,
}

impl Query {
    pub fn of_gpus(names: &str, format: &[Format]) -> Result<Self> {
        let columns = look_up(names, GPU_FIELDS, fields::is_nvidias_alone)?;
        Ok(Self { columns, per_process: false, format: format.to_vec() })
    }

    pub fn of_processes(names: &str, format: &[Format]) -> Result<Self> {
        let columns = look_up(names, PROCESS_FIELDS, |name| name == "gpu_serial")?;
        Ok(Self { columns, per_process: true, format: format.to_vec() })
    }

    pub fn header(&self) -> Option<String> {
        let headings: Vec<_> = self.columns.iter().map(|column| column.heading.as_str()).collect();
        (!self.format.contains(&Format::Noheader)).then(|| headings.join(", "))
    }

    pub fn rows(&self, snapshot: &Snapshot, devices: &[(usize, &Device)]) -> Vec<String> {
        let mut lines = Vec::new();
        for &(index, device) in devices {
            let line = |process| self.line(&Row { snapshot, index, device, process });
            if self.per_process {
                lines.extend(device.processes.value().into_iter().flatten().map(Some).map(line));
            } else {
                lines.push(line(None));
            }
        }
        lines
    }

    fn line(&self, row: &Row) -> String {
        let mut line = String::new();
        for (position, column) in self.columns.iter().enumerate() {
            let cell = match column.field.and_then(|field| (field.value)(row).zip(Some(field.unit)))
            {
                None => "[N/A]".to_owned(),
                Some((value, "")) => cell_text(&value),
                Some((number, _)) if self.format.contains(&Format::Nounits) => number,
                Some((number, unit)) => format!("{number} {unit}"),
            };
            if position > 0 {
                // A strict reader takes a quote as one only straight after the comma.
                line += if cell.starts_with('"') { "," } else { ", " };
            }
            line += &cell;
        }
        line
    }
}

fn look_up(
    names: &str,
    known: &'static [Field],
    is_absent: fn(&str) -> bool,
) -> Result<Vec<Column>> {
    let find = |name: &str| {
        let field = known.iter().find(|field| field.names.contains(&name));
        let heading =
            field.map(Field::heading).or_else(|| is_absent(name).then(|| cell_text(name)));
        let heading = heading.with_context(|| {
            format!("{name:?} is not a field: `zelith smi --help-query-gpu` lists them")
        })?;
        Ok(Column { heading, field })
    };
    names.split(',').map(str::trim).map(find).collect()
}

/// A cell that neither a terminal nor a spreadsheet will run.
fn cell_text(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<i32>().is_err();
    let text = format!("{}{}", if is_formula { "'" } else { "" }, printable(text));
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
