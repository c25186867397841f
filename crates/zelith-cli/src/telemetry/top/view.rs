//! Lays `top` out. It fits 80×24, and gives the graphs whatever rows the processes do not need.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Clear;

use super::panel::{panel, prose};
use super::state::State;
use super::{details, graphs, tables};
use crate::console::printable;
use crate::telemetry::text;
use crate::words::{fit, fit_items, width};

const KEYS: [&str; 7] = [
    "q quit",
    "←→ GPU",
    "↑↓ scroll",
    "/ filter",
    "sort: p l v h n",
    "space pause",
    "? why missing",
];
const MIN_LISTED_DEVICES: u16 = 4;
const MIN_PROCESS_ROWS: u16 = 4;

pub fn draw(frame: &mut Frame, state: &mut State, status: &str) {
    let Rect { width, height, .. } = frame.area();
    let rows = |count: usize| u16::try_from(count).unwrap_or(u16::MAX);
    let all = &state.snapshot.devices;
    let devices = rows(all.len()).min(MIN_LISTED_DEVICES.max(height / 6)) + 1;
    let legend = all.iter().any(|device| text::has_shared_mark(&text::device_row(0, device)));
    let details = rows(state.device().map_or(0, details::rows)).clamp(4, (height / 4).max(4)) + 2;
    let spare = height.saturating_sub(2 + devices + u16::from(legend) + details);
    let count = all.iter().filter_map(|device| device.processes.value()).map(Vec::len).sum();
    let processes = rows(count).saturating_add(1).max(MIN_PROCESS_ROWS).min(spare / 2);
    let heights = [1, devices, legend.into(), spare - processes, details].map(Length);
    let [title, devices, legend, graphs, details, processes, keys] =
        Layout::vertical(heights.into_iter().chain([Fill(1), Length(1)])).areas(frame.area());

    draw_title(frame, title, state, status);
    tables::draw_devices(frame, devices, state);
    frame.render_widget(fit(text::SHARED_LEGEND, width.into()).dim(), legend);
    if let Some(device) = state.device() {
        graphs::draw(frame, graphs, device, state.history.get(&device.pci));
        details::draw(frame, details, device);
    }
    if state.explains {
        draw_reasons(frame, details.union(processes), state);
    } else {
        tables::draw_processes(frame, processes, state);
    }
    draw_keys(frame, keys, state);
}

fn draw_title(frame: &mut Frame, area: Rect, state: &State, status: &str) {
    let is_repeated = state.device().is_some_and(|device| device.repeated);
    let states = [
        (status, !status.is_empty()),
        ("paused", state.paused),
        ("idle, so read less often", is_repeated),
    ];
    let states: Vec<_> =
        states.into_iter().filter_map(|(word, holds)| holds.then_some(word)).collect();
    let mut room = usize::from(area.width);
    let mut take = |text: &str| {
        let shown = fit(text, room);
        room = if shown == text { room - width(text) } else { 0 };
        shown
    };
    let time = text::local_time(&state.snapshot, "  %F %T  ");
    let parts = [take("zelith top").bold(), take(&time).into(), take(&states.join("  ")).yellow()];
    frame.render_widget(Line::from(parts.to_vec()), area);
}

fn draw_keys(frame: &mut Frame, area: Rect, state: &State) {
    let filter = format!("filter: {}", printable(&state.filter));
    let line = match (state.is_typing, state.filter.is_empty()) {
        (true, _) => {
            fit_items(&[&(filter + "▏"), "Enter keeps", "Esc clears"], "  ", area.width.into())
                .yellow()
        }
        (false, false) => {
            fit_items(&[&filter, "Esc clears", "/ edits", KEYS[0]], "  ", area.width.into())
                .yellow()
        }
        (false, true) => fit_items(&KEYS, "  ", area.width.into()).dim(),
    };
    frame.render_widget(line, area);
}

fn draw_reasons(frame: &mut Frame, area: Rect, state: &State) {
    let notes = state.snapshot.notes.iter().map(|note| printable(note));
    let mut reasons: Vec<_> =
        state.device().into_iter().flat_map(text::caveats).chain(notes).collect();
    reasons.push("`zelith smi -q` gives the source of every value.".into());
    frame.render_widget(Clear, area);
    frame.render_widget(prose(&reasons, area).block(panel("Why", area)), area);
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    /// The runs of letters on a screen of this size.
    fn words(state: &mut State, width: u16, height: u16) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, state, "end of recording")).unwrap();
        let screen = terminal.backend().to_string();
        screen.split(|c: char| !c.is_alphabetic()).map(str::to_owned).collect()
    }

    #[test]
    fn no_size_cuts_a_word() {
        let recording = include_str!("../../../tests/cli/telemetry/recording-1.jsonl");
        let mut state = State::default();
        for _ in 0..2 {
            state.push(serde_json::from_str(recording.lines().nth(1).unwrap()).unwrap());
        }
        for (selected, explains) in [(0, false), (1, false), (2, true)] {
            (state.selected, state.explains) = (selected, explains);
            let mut whole = words(&mut state, 300, 80);
            for known in ["zelith", "Arc", "asleep", "Clock", "quit"] {
                assert!(whole.iter().any(|word| word == known), "no {known:?} in {whole:?}");
            }
            whole.extend(["Mem", "Pkg", "temp", "RAM"].map(String::from));
            for width in (1 + selected as u16..130).step_by(3) {
                let height = width * 7 % 45;
                for word in words(&mut state, width, height) {
                    assert!(whole.contains(&word), "{word:?} at {width}×{height}");
                }
            }
        }
    }
}
