//! The tables of cards and of processes. What does not fit is left out by whole words and columns.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use zelith_telemetry::{Device, Process};

use super::panel::filled_part;
use super::state::{SortKey, State, command, without_folder};
use crate::console::printable;
use crate::telemetry::table::{Column, GAP, columns};
use crate::telemetry::text;
use crate::words::{fit, fit_items, width};

/// A name or a command line is not squeezed below this.
const MIN_TEXT_WIDTH: usize = 9;
const MIN_BAR_WIDTH: usize = 12;

/// The width of `columns`, with a gap after each.
fn taken(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width() + GAP).sum()
}

/// The heading, and the rows from `first` on, in as many columns as fit.
fn draw(frame: &mut Frame, area: Rect, columns: &[Column], first: usize, marked: Option<usize>) {
    let room = usize::from(area.width);
    let mut lines = vec![String::new(); columns[0].cells.len()];
    let mut used = 0;
    for column in columns {
        let wide = column.width();
        if used + wide > room {
            break;
        }
        used += wide + GAP;
        column.append_to(&mut lines);
    }
    let heading = Line::from(format!("{:room$}", lines.remove(0))).reversed();
    let rows = lines.into_iter().map(Line::from).enumerate().skip(first);
    let rows = rows.map(|(row, line)| if Some(row) == marked { line.cyan().bold() } else { line });
    let shown: Vec<_> = [heading].into_iter().chain(rows).take(area.height.into()).collect();
    frame.render_widget(Paragraph::new(shown), area);
}

fn bar(share: Option<f64>, length: usize) -> String {
    let Some(share) = share else { return String::new() };
    let filled = filled_part(share, length);
    "━".repeat(filled) + &"·".repeat(length - filled)
}

fn memory_share(device: &Device) -> Option<f64> {
    let (used, size) = text::memory_of(device);
    Some(used.get()? as f64 / size.get()? as f64)
}

pub fn draw_devices(frame: &mut Frame, area: Rect, state: &State) {
    const NAME: usize = 1;
    const PCI: usize = 2;
    let (devices, room) = (&state.snapshot.devices, usize::from(area.width) + GAP);
    let rows: Vec<_> = devices.iter().enumerate().map(|(i, d)| text::device_row(i, d)).collect();
    let mut columns = columns(text::DEVICE_COLUMNS, &rows, &[NAME, PCI]);
    // The name and the address give way, so that the figures stay on screen.
    if taken(&columns) > room {
        for name in &mut columns[NAME].cells {
            *name = text::shorter_name(name);
        }
    }
    if taken(&columns) > room {
        columns.remove(PCI);
    }
    let for_name = (room + columns[NAME].width()).saturating_sub(taken(&columns));
    for name in &mut columns[NAME].cells {
        *name = fit(name, for_name.max(MIN_TEXT_WIDTH));
    }
    let length = (room.saturating_sub(taken(&columns)) / 2).saturating_sub(GAP);
    if length >= MIN_BAR_WIDTH {
        let load =
            |device: &Device| bar(device.utilization_percent.get().map(|p| p / 100.0), length);
        columns.push(Column::new("Load", true, devices.iter().map(load)));
        columns.push(Column::new(
            "Memory used",
            true,
            devices.iter().map(|d| bar(memory_share(d), length)),
        ));
    }
    let first = (state.selected + 2).saturating_sub(area.height.into());
    draw(frame, area, &columns, first, Some(state.selected));
}

/// The engines that a process uses, the busiest first.
fn engines(process: &Process, room: usize) -> String {
    let all = process.engines.value().into_iter().flatten();
    let mut used: Vec<_> = all.filter(|engine| engine.utilization_percent >= 0.5).collect();
    used.sort_by(|a, b| b.utilization_percent.total_cmp(&a.utilization_percent));
    let used: Vec<_> =
        used.iter().map(|e| format!("{} {:.0}%", e.class, e.utilization_percent)).collect();
    fit_items(&used, ", ", room)
}

/// The whole command line, or else its first words without their folders, or else the name.
fn command_line(process: &Process, room: usize) -> String {
    let whole = printable(command(process));
    if width(&whole) <= room {
        return whole;
    }
    let words = command(process).split(' ').enumerate();
    let words: Vec<_> = words
        .map(
            |(at, word)| if at == 0 || word.starts_with('/') { without_folder(word) } else { word },
        )
        .collect();
    let short = fit(&printable(&words.join(" ")), room);
    match process.name.value() {
        Some(name) if width(&short) <= 1 => fit(&printable(name), room),
        _ => short,
    }
}

pub fn draw_processes(frame: &mut Frame, area: Rect, state: &mut State) {
    let (processes, room) = (state.processes(), usize::from(area.width));
    let rows: Vec<_> = processes.iter().map(|&(index, p)| text::process_row(index, p)).collect();
    let mut columns = columns(text::PROCESS_COLUMNS, &rows, &[]);
    columns.pop();
    let sorted = match state.sort {
        SortKey::Pid => Some(1),
        SortKey::Load => Some(2),
        SortKey::Vram => Some(3),
        SortKey::Host => Some(4),
        SortKey::Name => None,
    };
    let mut heading = String::from("Command");
    let arrow = if state.descends() { '▼' } else { '▲' };
    sorted.map_or(&mut heading, |column| &mut columns[column].cells[0]).push(arrow);
    // A third of what is left, but always one engine.
    let for_engines =
        (room.saturating_sub(taken(&columns)) / 3).max("compute 100%…".chars().count());
    if taken(&columns) + for_engines + GAP + MIN_TEXT_WIDTH <= room {
        let cells = processes.iter().map(|(_, process)| engines(process, for_engines));
        columns.push(Column::new("Engines", true, cells));
    }
    let left = room.saturating_sub(taken(&columns));
    let devices = &state.snapshot.devices;
    let note = if devices.iter().any(text::has_hidden_processes) {
        " (some hidden: ?)"
    } else if devices.iter().all(|device| device.processes.value().is_none()) {
        " (unavailable: ?)"
    } else {
        ""
    };
    if width(&heading) + note.len() <= left {
        heading += note;
    }
    columns.push(Column::new(&heading, true, processes.iter().map(|(_, p)| command_line(p, left))));
    state.scroll = state.scroll.min((rows.len() + 1).saturating_sub(area.height.into()));
    draw(frame, area, &columns, state.scroll, None);
}
