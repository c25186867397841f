//! The chosen card's engines, and the sensors that its row leaves out.

use ratatui::Frame;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use zelith_telemetry::{Device, Engine, Reading};

use super::panel::{filled_part, panel, prose, room};
use crate::console::printable;
use crate::telemetry::table::table;
use crate::telemetry::text::{mebibytes, percent, whole};
use crate::words::{fit, fit_items};

const LABEL_WIDTH: usize = 9;

/// The rows that the two panels would fill.
pub fn rows(device: &Device) -> usize {
    device.engines.value().map_or(0, Vec::len).max(sensors(device, usize::MAX).len())
}

pub fn draw(frame: &mut Frame, area: Rect, device: &Device) {
    let [left, right] = Layout::horizontal([Fill(2), Fill(3)]).areas(area);
    let engines = match &device.engines {
        Reading::Missing(why) => prose(&[printable(why.reason())], left).dim(),
        Reading::Known { value, .. } if value.is_empty() => prose(&["idle".into()], left).dim(),
        Reading::Known { value, .. } => {
            Paragraph::new(value.iter().map(|e| engine(e, room(left))).collect::<Vec<_>>())
        }
    };
    let source = device.engines.source().map(|source| format!(" ({source})")).unwrap_or_default();
    frame.render_widget(engines.block(panel(&format!("Engines{source}"), left)), left);
    let title = if device.tiles.is_empty() { "Sensors" } else { "Tiles" };
    let sensors = Paragraph::new(sensors(device, room(right)).join("\n"));
    frame.render_widget(sensors.block(panel(title, right)), right);
}

fn engine<'a>(engine: &Engine, room: usize) -> Line<'a> {
    let Engine { class, count, utilization_percent, .. } = engine;
    let Some(length) = room.checked_sub(17) else {
        return fit(&format!("{class} {utilization_percent:.0}%"), room).into();
    };
    let filled = filled_part(utilization_percent / 100.0, length);
    Line::from(vec![
        format!("{class:7} ×{count:<2} ").into(),
        "━".repeat(filled).green(),
        "─".repeat(length - filled).dark_gray(),
        format!("{utilization_percent:>4.0}%").into(),
    ])
}

fn tiles(device: &Device) -> Vec<String> {
    if device.tiles.is_empty() {
        return Vec::new();
    }
    let rows = device.tiles.iter().map(|tile| {
        [
            tile.id.to_string(),
            percent(&tile.utilization_percent),
            mebibytes(&tile.memory_used_bytes, " MiB"),
            whole(&tile.power_w, " W"),
            whole(&tile.temperature_c, "°C"),
            whole(&tile.frequency_mhz, ""),
        ]
    });
    table(["Tile", "Load", "Memory", "Power", "Temp", "MHz"], rows, &[])
}

/// The tiles if there are several, then a line for each kind of sensor.
fn sensors(device: &Device, room: usize) -> Vec<String> {
    let mut lines: Vec<_> = tiles(device).iter().map(|line| fit(line, room)).collect();
    let mut list = |label: &str, items: Vec<Option<String>>| {
        let items: Vec<_> = items.iter().flatten().map(|item| printable(item)).collect();
        if !items.is_empty() && room > LABEL_WIDTH {
            lines.push(format!(
                "{label:LABEL_WIDTH$}{}",
                fit_items(&items, "  ", room - LABEL_WIDTH)
            ));
        }
    };
    let named = |name: &str, reading: &Reading<f64>, unit: &str| {
        Some(format!("{name} {:.0}{unit}", reading.get()?).trim_start().to_owned())
    };
    list(
        "Throttle",
        device.throttle_reasons.value().into_iter().flatten().cloned().map(Some).collect(),
    );
    list(
        "Package",
        vec![
            named("", &device.cpu_package_power_w, " W"),
            named("", &device.cpu_package_temperature_c, "°C"),
        ],
    );
    if device.tiles.is_empty() {
        list(
            "Clocks",
            device.clocks.iter().map(|c| named(&c.domain, &c.actual_mhz, " MHz")).collect(),
        );
    }
    list("Temps", device.temperatures.iter().map(|t| named(&t.sensor, &t.celsius, "°C")).collect());
    list("Fans", device.fans.iter().map(|fan| named("", &fan.rpm, " RPM")).collect());
    let traffic =
        |name: &str, rate: &Reading<f64>| Some(format!("{name} {:.1} GB/s", rate.get()? / 1e9));
    let link = device.pcie_generation.get().zip(device.pcie_width.get());
    let link = link.map(|(generation, lanes)| format!("gen {generation} ×{lanes}"));
    list(
        "PCIe",
        vec![
            link,
            traffic("in", &device.pcie_rx_bytes_per_s),
            traffic("out", &device.pcie_tx_bytes_per_s),
        ],
    );
    list(
        "Memory",
        vec![
            traffic("read", &device.memory_read_bytes_per_s),
            traffic("write", &device.memory_write_bytes_per_s),
        ],
    );
    lines
}
