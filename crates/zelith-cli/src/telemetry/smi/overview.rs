//! What plain `zelith smi` prints: the cards, their processes, and what has gone wrong.

use zelith_telemetry::Device;

use crate::telemetry::table::table;
use crate::telemetry::text;
use crate::words;

pub fn lines(devices: &[(usize, &Device)]) -> Vec<String> {
    let mut rows: Vec<_> = devices.iter().map(|&(index, d)| text::device_row(index, d)).collect();
    let laid_out =
        |rows: &[[String; 8]]| table(text::DEVICE_COLUMNS, rows.iter().cloned(), &[1, 2]);
    if laid_out(&rows).iter().any(|line| words::width(line) > text::PAGE_WIDTH) {
        rows.iter_mut().for_each(|row| row[1] = text::shorter_name(&row[1]));
    }
    let mut lines = laid_out(&rows);
    if rows.iter().any(text::has_shared_mark) {
        lines.push(text::SHARED_LEGEND.into());
    }
    let processes: Vec<_> = (devices.iter())
        .flat_map(|&(index, device)| {
            device
                .processes
                .value()
                .into_iter()
                .flatten()
                .map(move |process| text::process_row(index, process))
        })
        .collect();
    if !processes.is_empty() {
        lines.push(String::new());
        lines.extend(table(text::PROCESS_COLUMNS, processes.into_iter(), &[5]));
    } else if devices.iter().any(|(_, device)| device.processes.value().is_some()) {
        let is_hidden = devices.iter().any(|(_, device)| text::has_hidden_processes(device));
        let visible = if is_hidden { "visible " } else { "" };
        lines.push(format!("\nNo {visible}process was found using a GPU."));
    }
    let caveats = devices.iter().flat_map(|&(index, device)| {
        text::alerts(device).into_iter().map(move |caveat| format!("GPU {index} {caveat}"))
    });
    let caveats: Vec<_> = caveats.collect();
    if !caveats.is_empty() {
        lines.push(String::new());
    }
    lines.extend(caveats);
    lines
}
