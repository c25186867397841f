//! A snapshot in Prometheus's text format, in base units. An unknown value has no series.

use std::collections::BTreeMap;
use std::fmt::Display;

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use zelith_telemetry::{Device, Engine, Reading, Snapshot, State};

use crate::console::printable;

type Labels = Vec<(&'static str, String)>;
/// A metric's value for each set of labels.
type Values = BTreeMap<Labels, f64>;
/// Each metric's help text and values.
type Families = BTreeMap<&'static str, (&'static str, Values)>;

/// Writes series that share some labels.
struct Series<'a> {
    families: &'a mut Families,
    labels: Labels,
}

impl Series<'_> {
    fn with(&mut self, label: &'static str, value: impl Display) -> Series<'_> {
        let mut labels = self.labels.clone();
        labels.push((label, printable(&value.to_string())));
        Series { labels, families: self.families }
    }

    fn put(&mut self, name: &'static str, help: &'static str, value: Option<f64>) {
        if let Some(value) = value {
            let (_, values) = self.families.entry(name).or_insert((help, Values::new()));
            values.insert(self.labels.clone(), value);
        }
    }
}

fn ratio(percent: &Reading<f64>) -> Option<f64> {
    percent.get().map(|percent| percent / 100.0)
}

fn hertz(megahertz: &Reading<f64>) -> Option<f64> {
    megahertz.get().map(|megahertz| megahertz * 1e6)
}

fn count(reading: &Reading<u64>) -> Option<f64> {
    reading.get().map(|count| count as f64)
}

fn engines(reading: &Reading<Vec<Engine>>) -> &[Engine] {
    reading.value().map_or(&[], Vec::as_slice)
}

pub fn page(snapshot: &Snapshot, with_processes: bool) -> String {
    let mut families = Families::new();
    let mut all = Series { families: &mut families, labels: Labels::new() };
    all.put("devices", "Intel GPUs found.", Some(snapshot.devices.len() as f64));
    for device in &snapshot.devices {
        let mut card = all.with("pci", device.pci);
        identity(&mut card, device);
        load(&mut card, device);
        sensors(&mut card, device);
        memory_and_link(&mut card, device);
        tiles(&mut card, device);
        if with_processes {
            processes(&mut card, device);
        }
    }
    let families: Vec<_> =
        families.into_iter().map(|(name, (help, values))| family(name, help, values)).collect();
    TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
}

/// Built by hand, since a registry would sort each series' labels.
fn family(name: &str, help: &str, values: Values) -> MetricFamily {
    let mut values = Vec::from_iter(values);
    // The order of the page's lines, in which values are quoted.
    values.sort_by_cached_key(|(labels, _)| format!("{labels:?}"));
    let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
    let mut family = MetricFamily::default();
    family.set_name(format!("zelith_gpu_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(
        values.into_iter().map(|(labels, value)| metric(kind, labels, value)).collect(),
    );
    family
}

fn metric(kind: MetricType, labels: Labels, value: f64) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

fn identity(card: &mut Series, device: &Device) {
    let text = |reading: &Reading<String>| reading.value().cloned().unwrap_or_default();
    card.with("name", &device.name)
        .with("kind", text(&device.kind.map(ToString::to_string)))
        .with("driver", text(&device.driver))
        .with("uuid", text(&device.uuid))
        .put("info", "What the card is.", Some(1.0));
    card.put(
        "suspended",
        "1 if the card is asleep, and so was not read.",
        Some((device.state == State::Suspended).into()),
    );
    card.put(
        "readings_repeated",
        "1 while an idle card is left alone, and its last values are repeated.",
        Some(device.repeated.into()),
    );
    for (field, source) in device.sources() {
        card.with("field", field).with("source", source).put(
            "source_info",
            "Where a value came from.",
            Some(1.0),
        );
    }
    for (field, why) in device.missing() {
        card.with("field", field).with("cause", why.cause()).put(
            "missing_info",
            "Why a value has no series.",
            Some(1.0),
        );
    }
}

fn load(card: &mut Series, device: &Device) {
    card.put(
        "utilization_ratio",
        "Load of the busiest engine class.",
        ratio(&device.utilization_percent),
    );
    card.put("awake_ratio", "Share of time out of the idle state.", ratio(&device.awake_percent));
    for engine in engines(&device.engines) {
        let mut class = card.with("engine", engine.class);
        class.put(
            "engine_utilization_ratio",
            "Load of an engine class.",
            Some(engine.utilization_percent / 100.0),
        );
        class.put("engines", "Engines in a class.", Some(engine.count.into()));
    }
}

fn sensors(card: &mut Series, device: &Device) {
    card.put("power_watts", "Mean power since the previous scrape.", device.power_w.get());
    card.put("power_limit_watts", "Power limit in force.", device.power_limit_w.get());
    card.put("energy_joules_total", "Energy used.", device.energy_j.get());
    card.put("voltage_volts", "Voltage of the GPU.", device.voltage_v.get());
    card.put("temperature_celsius", "Temperature of the GPU package.", device.temperature_c.get());
    card.put(
        "cpu_package_temperature_celsius",
        "Temperature of the processor that an integrated GPU is part of.",
        device.cpu_package_temperature_c.get(),
    );
    card.put(
        "cpu_package_power_watts",
        "Mean power of that whole processor, the GPU's included.",
        device.cpu_package_power_w.get(),
    );
    for temperature in &device.temperatures {
        card.with("sensor", &temperature.sensor).put(
            "sensor_temperature_celsius",
            "Temperature at a sensor.",
            temperature.celsius.get(),
        );
    }
    for fan in &device.fans {
        card.with("fan", fan.id).put("fan_speed_rpm", "Speed of a fan.", fan.rpm.get());
    }
    card.put("frequency_hertz", "Actual render clock.", hertz(&device.frequency_mhz));
    card.put(
        "frequency_max_hertz",
        "Highest clock of the hardware.",
        hertz(&device.frequency_max_mhz),
    );
    for clock in &device.clocks {
        card.with("tile", clock.tile).with("domain", &clock.domain).put(
            "domain_frequency_hertz",
            "Actual clock of a domain.",
            hertz(&clock.actual_mhz),
        );
    }
    let reasons = device.throttle_reasons.value();
    card.put(
        "throttled",
        "1 if something holds the clock down.",
        reasons.map(|all| (!all.is_empty()).into()),
    );
    for reason in reasons.into_iter().flatten() {
        card.with("reason", reason).put(
            "throttle_reason_info",
            "What holds the clock down.",
            Some(1.0),
        );
    }
}

fn memory_and_link(card: &mut Series, device: &Device) {
    card.put("memory_used_bytes", "The card's memory in use.", count(&device.memory_used_bytes));
    card.put("memory_size_bytes", "Size of the card's memory.", count(&device.memory_total_bytes));
    card.put(
        "system_memory_used_bytes",
        "The system's memory that an integrated GPU's buffers take.",
        count(&device.system_memory_used_bytes),
    );
    card.put(
        "system_memory_size_bytes",
        "The system's memory that they can take.",
        count(&device.system_memory_total_bytes),
    );
    card.put(
        "memory_healthy",
        "1 if no memory module is degraded.",
        device.memory_health.value().map(|health| (health == "ok").into()),
    );
    for (direction, rate) in
        [("read", &device.memory_read_bytes_per_s), ("write", &device.memory_write_bytes_per_s)]
    {
        card.with("direction", direction).put(
            "memory_traffic_bytes_per_second",
            "Memory traffic.",
            rate.get(),
        );
    }
    for (direction, rate) in
        [("receive", &device.pcie_rx_bytes_per_s), ("transmit", &device.pcie_tx_bytes_per_s)]
    {
        card.with("direction", direction).put(
            "pcie_traffic_bytes_per_second",
            "PCIe traffic.",
            rate.get(),
        );
    }
    card.put(
        "pcie_generation",
        "Generation that the link runs at.",
        device.pcie_generation.get().map(f64::from),
    );
    card.put(
        "pcie_lanes",
        "Lanes that the link runs with.",
        device.pcie_width.get().map(f64::from),
    );
    card.put("pcie_replays_total", "Packets sent again.", count(&device.pcie_replays));
    card.put(
        "ecc_enabled",
        "1 if the memory corrects errors.",
        device.ecc_enabled.get().map(f64::from),
    );
    for error in device.errors.value().into_iter().flatten() {
        let severity = if error.correctable { "correctable" } else { "uncorrectable" };
        card.with("severity", severity).with("category", &error.category).put(
            "errors_total",
            "Hardware and driver errors.",
            Some(error.count as f64),
        );
    }
}

fn tiles(card: &mut Series, device: &Device) {
    for tile in &device.tiles {
        let mut series = card.with("tile", tile.id);
        series.put(
            "tile_utilization_ratio",
            "Load of a tile's busiest engine class.",
            ratio(&tile.utilization_percent),
        );
        series.put(
            "tile_power_watts",
            "Power of a tile, which the card's includes.",
            tile.power_w.get(),
        );
        series.put("tile_temperature_celsius", "Temperature of a tile.", tile.temperature_c.get());
        series.put(
            "tile_memory_used_bytes",
            "A tile's memory in use.",
            count(&tile.memory_used_bytes),
        );
        series.put(
            "tile_memory_size_bytes",
            "Size of a tile's memory.",
            count(&tile.memory_total_bytes),
        );
        for engine in engines(&tile.engines) {
            series.with("engine", engine.class).put(
                "tile_engine_utilization_ratio",
                "Load of an engine class on a tile.",
                Some(engine.utilization_percent / 100.0),
            );
        }
    }
}

fn processes(card: &mut Series, device: &Device) {
    card.put(
        "all_processes_visible",
        "0 if some processes are hidden from the exporter.",
        device.all_processes_visible.get().map(f64::from),
    );
    for process in device.processes.value().into_iter().flatten() {
        let mut pid = card.with("pid", process.pid);
        let mut series = pid.with("name", process.name.value().map_or("", String::as_str));
        series.put(
            "process_utilization_ratio",
            "A process's load on its busiest engine class.",
            ratio(&process.utilization_percent),
        );
        series.put(
            "process_vram_bytes",
            "A process's buffers in the card's memory.",
            count(&process.vram_bytes),
        );
        series.put(
            "process_host_bytes",
            "A process's GPU buffers in system memory.",
            count(&process.host_bytes),
        );
    }
}

#[test]
fn a_family_is_written_in_the_text_format() {
    let series = |name: &str, value| (vec![("pci", "0".into()), ("name", name.into())], value);
    let values = Values::from([series("a", 0.5), series("a \"b\\", 2e9)]);
    let page = TextEncoder::new().encode_to_string(&[family("x_total", "Help.", values)]).unwrap();
    let want = r#"# HELP zelith_gpu_x_total Help.
# TYPE zelith_gpu_x_total counter
zelith_gpu_x_total{pci="0",name="a \"b\\"} 2000000000
zelith_gpu_x_total{pci="0",name="a"} 0.5
"#;
    assert_eq!(page, want);
}
