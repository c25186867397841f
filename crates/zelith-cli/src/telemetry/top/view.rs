//! Draws `top`. It fits 80×24, and gives a larger terminal's rows to graphs and processes.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, Sparkline, Wrap};
use zelith_telemetry::{Device, Reading};

use super::state::State;
use crate::console::printable;
use crate::telemetry::text::{self, mebibytes, percent, whole};

const KEYS: &str = "q quit  ←→ GPU  ↑↓ scroll  sort: p l v h n  space pause  ? why missing";
const MAX_LISTED_DEVICES: usize = 4;

pub fn draw(frame: &mut Frame, state: &mut State, status: &str) {
    let height = frame.area().height;
    let listed = state.snapshot.devices.len().min(MAX_LISTED_DEVICES.max(usize::from(height) / 6));
    let engines = state.device().and_then(|device| device.engines.value()).map_or(0, Vec::len);
    let [title, devices, graphs, details, processes, keys] = Layout::vertical([
        Length(1),
        Length(listed as u16 + 1),
        Length((height / 4).min(12)),
        Length(engines.clamp(4, 6) as u16 + 2),
        Fill(1),
        Length(1),
    ])
    .areas(frame.area());

    let paused = if state.paused { "paused" } else { "" };
    let time = text::local_time(&state.snapshot, "%F %T");
    frame.render_widget(
        Line::from(vec![
            "zelith top".bold(),
            format!("  {time}  ").into(),
            format!("{status} {paused}").yellow(),
        ]),
        title,
    );
    frame.render_widget(KEYS.dim(), keys);
    draw_devices(frame, devices, state);
    if let Some(device) = state.device() {
        draw_graphs(frame, graphs, state, device);
        let [left, right] = Layout::horizontal([Fill(2), Fill(3)]).areas(details);
        draw_engines(frame, left, device);
        draw_details(frame, right, device);
    }
    if state.explains {
        let notes = state.snapshot.notes.iter().map(|note| printable(note));
        let mut lines: Vec<_> =
            state.device().into_iter().flat_map(text::caveats).chain(notes).collect();
        lines.push("`zelith smi -q` gives the source of every value.".into());
        let area = Rect { y: details.y, height: details.height + processes.height, ..processes };
        frame.render_widget(ratatui::widgets::Clear, area);
        frame.render_widget(
            Paragraph::new(lines.join("\n")).wrap(Wrap { trim: true }).block(panel("Why")),
            area,
        );
    } else {
        draw_processes(frame, processes, state);
    }
}

fn panel<'a>(title: impl Into<String>) -> Block<'a> {
    Block::bordered().border_style(Color::DarkGray).title(Span::from(title.into()).reset().bold())
}

/// A table's header, and its rows from `first` on.
fn draw_table(
    frame: &mut Frame,
    area: Rect,
    lines: Vec<String>,
    first: usize,
    marked: Option<usize>,
) {
    let width = usize::from(area.width);
    let mut lines = lines.into_iter().map(|line| Line::from(format!("{line:width$}")));
    let header = lines.next().map(Stylize::reversed);
    let rows = lines
        .enumerate()
        .skip(first)
        .map(|(row, line)| if Some(row) == marked { line.cyan().bold() } else { line });
    let shown: Vec<_> = header.into_iter().chain(rows).take(area.height.into()).collect();
    frame.render_widget(Paragraph::new(shown), area);
}

fn draw_devices(frame: &mut Frame, area: Rect, state: &State) {
    let mut rows: Vec<_> =
        state.snapshot.devices.iter().enumerate().map(|(i, d)| text::device_row(i, d)).collect();
    // The name gives way, so that the figures stay on screen.
    let widths = text::widths(&[&rows[..], &[text::DEVICE_COLUMNS.map(String::from)]].concat());
    let figures = widths.iter().sum::<usize>() - widths[1] + 2 * (widths.len() - 1);
    for row in &mut rows {
        row[1] = row[1].chars().take(usize::from(area.width).saturating_sub(figures)).collect();
    }
    let first = (state.selected + 2).saturating_sub(area.height.into());
    draw_table(
        frame,
        area,
        text::table(text::DEVICE_COLUMNS, rows.into_iter(), &[1, 2]),
        first,
        Some(state.selected),
    );
}

fn draw_graphs(frame: &mut Frame, area: Rect, state: &State, device: &Device) {
    let graphs = [
        ("Load", percent(&device.utilization_percent), Some(100.0), Color::Green),
        (
            "Memory",
            mebibytes(&device.memory_used_bytes, " MiB"),
            device.memory_total_bytes.get().map(|b| b as f64),
            Color::Blue,
        ),
        ("Power", whole(&device.power_w, " W"), device.power_limit_w.get(), Color::Yellow),
        ("Temp", whole(&device.temperature_c, "°C"), Some(100.0), Color::Red),
    ];
    let Some(history) = state.history.get(&device.pci) else { return };
    let areas: [Rect; 4] = Layout::horizontal([Fill(1); 4]).areas(area);
    for (column, ((name, now, full_scale, color), area)) in
        graphs.into_iter().zip(areas).enumerate()
    {
        let width = usize::from(area.width.saturating_sub(2));
        let newest_first =
            history.iter().rev().map(|point| point[column]).chain(std::iter::repeat(None));
        let values: Vec<_> = newest_first.take(width).collect();
        let top =
            values.iter().flatten().fold(full_scale.unwrap_or(0.0), |top, &value| top.max(value));
        // A known value is always at least a line, so that zero differs from unknown.
        let steps = u64::from(area.height.saturating_sub(2)) * 8;
        let bars = values.iter().rev().map(|value| {
            value.map(|v| ((v / top * steps as f64).round() as u64).clamp(1, steps.max(1)))
        });
        let graph = Sparkline::default().data(bars.collect::<Vec<_>>()).max(steps).style(color);
        frame.render_widget(graph.block(panel(format!("{name} {now}"))), area);
    }
}

fn draw_engines(frame: &mut Frame, area: Rect, device: &Device) {
    let room = usize::from(area.width.saturating_sub(19));
    let lines: Vec<Line> = match &device.engines {
        Reading::Missing(why) => vec![printable(why.reason()).dim().into()],
        Reading::Known { value: engines, .. } if engines.is_empty() => vec!["idle".dim().into()],
        Reading::Known { value: engines, .. } => (engines.iter())
            .map(|engine| {
                let filled =
                    ((engine.utilization_percent / 100.0 * room as f64).round() as usize).min(room);
                Line::from(vec![
                    format!("{:7} ×{:<2} ", engine.class, engine.count).into(),
                    "━".repeat(filled).green(),
                    "─".repeat(room - filled).dark_gray(),
                    format!("{:>4.0}%", engine.utilization_percent).into(),
                ])
            })
            .collect(),
    };
    let source = device.engines.source().map(|source| format!(" ({source})")).unwrap_or_default();
    frame.render_widget(
        Paragraph::new(lines).wrap(Wrap { trim: true }).block(panel(format!("Engines{source}"))),
        area,
    );
}

/// The tiles if there are several, then the sensors that the card's row leaves out.
fn draw_details(frame: &mut Frame, area: Rect, device: &Device) {
    let tiles = device.tiles.iter().map(|tile| {
        [
            tile.id.to_string(),
            percent(&tile.utilization_percent),
            mebibytes(&tile.memory_used_bytes, " MiB"),
            whole(&tile.power_w, " W"),
            whole(&tile.temperature_c, "°C"),
            whole(&tile.frequency_mhz, ""),
        ]
    });
    let mut lines = match device.tiles.len() {
        0 => Vec::new(),
        _ => text::table(["Tile", "Load", "Memory", "Power", "Temp", "MHz"], tiles, &[]),
    };
    let mut list = |label: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(printable(&format!("{label:9}{}", items.join("  "))));
        }
    };
    list("Throttle", device.throttle_reasons.value().cloned().unwrap_or_default());
    if device.tiles.is_empty() {
        list(
            "Clocks",
            device
                .clocks
                .iter()
                .map(|c| format!("{} {}", c.domain, whole(&c.actual_mhz, " MHz")))
                .collect(),
        );
    }
    list(
        "Temps",
        device
            .temperatures
            .iter()
            .map(|t| format!("{} {}", t.sensor, whole(&t.celsius, "°C")))
            .collect(),
    );
    list("Fans", device.fans.iter().map(|fan| whole(&fan.rpm, " RPM")).collect());
    let link = device.pcie_generation.get().zip(device.pcie_width.get());
    list(
        "PCIe",
        link.iter().map(|(generation, lanes)| format!("gen {generation} ×{lanes}")).collect(),
    );
    let traffic =
        [("read", &device.memory_read_bytes_per_s), ("write", &device.memory_write_bytes_per_s)];
    list(
        "Memory",
        traffic
            .iter()
            .filter_map(|(name, rate)| Some(format!("{name} {:.0} GB/s", rate.get()? / 1e9)))
            .collect(),
    );
    let title = if device.tiles.is_empty() { "Sensors" } else { "Tiles" };
    frame.render_widget(Paragraph::new(lines.join("\n")).block(panel(title)), area);
}

fn draw_processes(frame: &mut Frame, area: Rect, state: &mut State) {
    let mut header = text::PROCESS_COLUMNS.map(String::from);
    header[state.sort as usize].push(if state.descends() { '▼' } else { '▲' });
    let rows: Vec<_> = state
        .processes()
        .into_iter()
        .map(|(index, process)| text::process_row(index, process))
        .collect();
    state.scroll = state.scroll.min((rows.len() + 1).saturating_sub(area.height.into()));
    let mut lines = text::table(header.each_ref().map(String::as_str), rows.into_iter(), &[5]);
    let incomplete = |device: &Device| device.all_processes_visible.get() == Some(false);
    if state.snapshot.devices.iter().any(incomplete) {
        lines[0] += "  (some are hidden: press ?)";
    } else if state.snapshot.devices.iter().all(|device| device.processes.value().is_none()) {
        lines[0] += "  (unavailable: press ?)";
    }
    draw_table(frame, area, lines, state.scroll, None);
}
