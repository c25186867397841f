//! The history of the chosen card: one column for each sample, the newest on the right.

use std::collections::VecDeque;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Sparkline;
use zelith_telemetry::{Device, Reading};

use super::panel::{panel, prose, room};
use crate::console::printable;
use crate::telemetry::text;
use crate::words::{fit, width};

const GRAPHS: usize = 5;

const MIN_WIDTH: u16 = 16;
/// From this width, a graph has its scale beside it and not under it.
const MIN_WIDTH_WITH_AXIS: u16 = 24;
const MIN_HEIGHT_OF_TWO_ROWS: u16 = 14;
/// Room for `2850` and a tick.
const AXIS_WIDTH: u16 = 5;

/// What each graph shows at one moment.
pub struct Point {
    pub unix_time_ms: u64,
    pub values: [Option<f64>; GRAPHS],
}

pub struct Graph {
    /// Its name, and one for a narrow graph.
    names: [&'static str; 2],
    pub reading: Reading<f64>,
    unit: &'static str,
    /// The top of the scale, unless a value is higher.
    full_scale: Option<f64>,
    color: Color,
}

pub fn of(device: &Device) -> [Graph; GRAPHS] {
    let integrated = text::is_integrated(device);
    let gibibytes = |bytes: &Reading<u64>| bytes.map(|&bytes| bytes as f64 / text::MIB / 1024.0);
    let memory = if integrated { ["System memory", "RAM"] } else { ["Memory", "Mem"] };
    let (used, size) = text::memory_of(device);
    // A rate that is only pending does not switch the graph to another quantity.
    let has_own_power = !integrated || device.energy_j.value().is_some();
    let (power, watts) = if has_own_power {
        (["Power"; 2], &device.power_w)
    } else {
        (["Package power", "Pkg power"], &device.cpu_package_power_w)
    };
    let (temperature, celsius) = if !integrated || device.temperature_c.value().is_some() {
        (["Temperature", "Temp"], &device.temperature_c)
    } else {
        (["Package temperature", "Pkg temp"], &device.cpu_package_temperature_c)
    };
    let graph = |names, reading: &Reading<f64>, unit, full_scale, color| Graph {
        names,
        reading: reading.clone(),
        unit,
        full_scale,
        color,
    };
    [
        graph(["Load"; 2], &device.utilization_percent, "%", Some(100.0), Color::Green),
        graph(memory, &gibibytes(used), " GiB", gibibytes(size).get(), Color::Blue),
        graph(power, watts, " W", device.power_limit_w.get(), Color::Yellow),
        graph(temperature, celsius, "°C", Some(100.0), Color::Red),
        graph(
            ["Clock"; 2],
            &device.frequency_mhz,
            " MHz",
            device.frequency_max_mhz.get(),
            Color::Magenta,
        ),
    ]
}

pub fn draw(frame: &mut Frame, area: Rect, device: &Device, history: Option<&VecDeque<Point>>) {
    let Some(history) = history.filter(|_| area.height > 2) else { return };
    let side_by_side = |area: Rect, most: usize| {
        let count = most.min((area.width / MIN_WIDTH).into());
        Layout::horizontal(vec![Fill(1); count]).split(area).to_vec()
    };
    let areas = if area.height >= MIN_HEIGHT_OF_TWO_ROWS {
        let [upper, lower] = Layout::vertical([Fill(1); 2]).areas(area);
        [side_by_side(upper, 2), side_by_side(lower, 3)].concat()
    } else {
        side_by_side(area, GRAPHS)
    };
    for (index, (graph, area)) in of(device).iter().zip(areas).enumerate() {
        graph.draw(frame, area, history, index);
    }
}

/// The next round number: 1, 1.2, 1.5, 2, 2.5 … times a power of ten.
fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powf(value.max(1.0).log10().floor());
    let steps = [1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0].map(|step| step * decade);
    steps.into_iter().find(|&top| top >= value).unwrap_or(10.0 * decade)
}

/// A mark on a scale: `190`, `11.9` or `6`.
fn label(value: f64) -> String {
    let decimals = if value < 100.0 { 1 } else { 0 };
    format!("{value:.decimals$}").trim_end_matches(".0").to_owned()
}

/// The time that `columns` samples take, at the pace so far.
fn span(history: &VecDeque<Point>, columns: u16) -> Option<String> {
    let elapsed = history.back()?.unix_time_ms.checked_sub(history.front()?.unix_time_ms)?;
    let seconds = elapsed.checked_div(history.len() as u64 - 1)? as f64 * f64::from(columns) / 1e3;
    Some(if seconds < 180.0 {
        format!("{seconds:.0} s")
    } else {
        format!("{:.0} min", seconds / 60.0)
    })
}

impl Graph {
    fn title(&self, room: usize) -> String {
        let decimals = if self.unit == " GiB" { 1 } else { 0 };
        let now = match self.reading.get() {
            Some(value) => format!("{}{value:.decimals$}{}", text::bound(&self.reading), self.unit),
            None => "-".into(),
        };
        let [long, short] = self.names.map(|name| format!("{name} {now}"));
        if width(&long) <= room { long } else { short }
    }

    fn draw(&self, frame: &mut Frame, area: Rect, history: &VecDeque<Point>, index: usize) {
        let mut block = panel(&self.title(room(area)), area);
        let has_axis = area.width >= MIN_WIDTH_WITH_AXIS;
        let axis_width = Length(if has_axis { AXIS_WIDTH } else { 0 });
        let [axis, plot] = Layout::horizontal([axis_width, Fill(1)]).areas(block.inner(area));
        let newest_first = history.iter().rev().map(|point| point.values[index]);
        let values: Vec<_> =
            newest_first.chain(std::iter::repeat(None)).take(plot.width.into()).collect();
        let Some(highest) = values.iter().flatten().copied().reduce(f64::max) else {
            let why = self.reading.missing().map(|why| printable(why.reason()));
            return frame.render_widget(prose(why.as_slice(), area).dim().block(block), area);
        };
        let top =
            self.full_scale.filter(|&top| top >= highest && top > 0.0).unwrap_or(round_up(highest));
        let foot = match has_axis {
            true => span(history, plot.width).map(|span| format!("last {span}")),
            false => Some(format!("0–{}{}", label(top), self.unit)),
        };
        let foot = fit(&foot.unwrap_or_default(), room(area));
        block = block.title_bottom(Line::from(foot).reset().dim().right_aligned());
        frame.render_widget(block, area);
        if has_axis {
            draw_axis(frame, axis, top);
        }
        // A known value is always at least a line, so that zero differs from unknown.
        let steps = (u64::from(plot.height) * 8).max(1);
        let bar = |value: f64| ((value / top * steps as f64).round() as u64).clamp(1, steps);
        let bars: Vec<_> = values.iter().rev().map(|value| value.map(bar)).collect();
        frame.render_widget(Sparkline::default().data(bars).max(steps).style(self.color), plot);
    }
}

fn draw_axis(frame: &mut Frame, area: Rect, top: f64) {
    let last = area.height.saturating_sub(1);
    for (row, line) in (0..).zip(area.rows()) {
        let value = match row {
            0 => Some(top),
            _ if row == last => Some(0.0),
            _ if row == area.height / 2 && last >= 4 => Some(top / 2.0),
            _ => None,
        };
        let mark = value.map_or("│".into(), |value| fit(&label(value), 4) + "┤");
        frame.render_widget(Line::from(mark).dim().right_aligned(), line);
    }
}
