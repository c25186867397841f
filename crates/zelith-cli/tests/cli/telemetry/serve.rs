//! `serve` on loopback, judged by Prometheus itself.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStderr, Command};
use std::time::Duration;

use serde_json::Value;
use zelith_rigs::{DebianTree, debian, workspace_root};

use super::{Machine, has_control_codes};
use crate::process::{Running, eventually, start_serving, unused_address};
use crate::support::{exits_with, read_json, succeeds};

fn prometheus() -> DebianTree {
    debian(&["prometheus"])
}

pub struct Server {
    address: String,
    _running: Running,
    _log: BufReader<ChildStderr>,
}

impl Server {
    pub fn start(serve: Command) -> Self {
        let (_running, _log, address) = start_serving(serve, "/metrics");
        Self { address, _running, _log }
    }

    /// Scrapes until the page has `part`.
    #[track_caller]
    pub fn page_with(&self, part: &str) -> String {
        eventually(|| {
            let page = get(&self.address, "/metrics").unwrap();
            if page.contains(part) { Ok(page) } else { Err(page) }
        })
    }
}

/// Gives up well before the server would drop a client that stalls.
fn exchange(address: &str, request: &[u8]) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(8)))?;
    stream.write_all(request)?;
    let mut response = String::new();
    stream.read_to_string(&mut response).map(|_| response)
}

fn get(address: &str, path: &str) -> io::Result<String> {
    let response = exchange(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(response.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
}

pub fn assert_promtool_is_content(page: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, page).unwrap();
    let verdict = succeeds(
        prometheus()
            .command("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(&file).unwrap()),
    );
    assert_eq!(verdict.stdout + &verdict.stderr, "");
}

/// The dashboard's queries, for every host and card.
pub fn dashboard_queries() -> Vec<String> {
    let dashboard = read_json(&workspace_root().join("docs/grafana-dashboard.json"));
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| {
            target["expr"].as_str().unwrap().replace("$instance", ".*").replace("$pci", ".*")
        })
        .collect()
}

#[test]
fn prometheus_scrapes_it_and_takes_the_dashboards_queries() {
    let (machine, folder) = (Machine::new(), tempfile::tempdir().unwrap());
    let server = Server::start(machine.zelith("serve"));
    let job = format!(
        "{{job_name: gpus, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}",
        server.address
    );
    fs::write(folder.path().join("prometheus.yml"), format!("scrape_configs: [{job}]")).unwrap();
    let address = unused_address();
    let mut command = prometheus().command("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
    let _prometheus = Running(
        command
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&folder)
            .spawn()
            .unwrap(),
    );
    let ask = |query: &str| -> Value {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(&address, &format!("/api/v1/query?query={encoded}")).unwrap_or_default();
        serde_json::from_str(&answer).unwrap_or_default()
    };
    let first = |query: &str| {
        eventually(|| {
            Some(ask(query)["data"]["result"][0].clone())
                .filter(Value::is_object)
                .ok_or(query.to_owned())
        })
    };
    machine.while_working(|| {
        assert_eq!(first("zelith_gpu_utilization_ratio == 0.75")["metric"]["pci"], "0000:03:00.0");
        let page = server.page_with("zelith_gpu_power_watts");
        assert!(!has_control_codes(&page), "{page}");
        assert_promtool_is_content(&page);
    });
    assert_eq!(first("zelith_gpu_frequency_hertz{pci='0000:08:00.0'}")["value"][1], "2100000000");
    assert_eq!(
        first("zelith_gpu_process_vram_bytes{pid='52'}")["metric"]["name"],
        r#"=1+\u{1b}[31m\u{9b}"a\",\nb"#
    );
    assert_eq!(first("count(zelith_gpu_temperature_celsius)")["value"][1], "2");
    for query in dashboard_queries() {
        assert_eq!(ask(&query)["status"], "success", "{query}");
    }
}

#[test]
fn the_energy_counter_does_not_fall_when_the_cards_does() {
    let machine = Machine::new();
    let server = Server::start(machine.zelith("serve --no-processes"));
    let totals = [(5010, 62), (200, 63), (205, 64)].map(|(joules, celsius)| {
        // A page that has the temperature may have read the energy just before it was written.
        [celsius + 10, celsius].map(|celsius| {
            machine.b580.hwmon(&format!("energy1_input={joules}000000 temp2_input={celsius}000"));
            let page = server.page_with(&format!(
                "zelith_gpu_temperature_celsius{{pci=\"0000:03:00.0\"}} {celsius}"
            ));
            assert!(!page.contains("trainer"));
            let total = page.lines().find_map(|line| {
                line.strip_prefix("zelith_gpu_energy_joules_total{pci=\"0000:03:00.0\"} ")
            });
            total.unwrap().parse::<f64>().unwrap()
        })[1]
    });
    assert_eq!(totals, [5010.0, 5010.0, 5015.0]);
}

#[test]
fn slow_oversized_and_malformed_requests_do_not_hold_up_a_scrape() {
    let machine = Machine::new();
    let server = Server::start(machine.zelith("serve"));
    let stall = |_| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..200).map(stall).collect();
    for (request, status) in [
        (format!("GET /metrics HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(20_000)), 431),
        (format!("GET /metrics HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(200)), 431),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n".into(), 405),
        ("\0\0\0".into(), 400),
        ("GET /other HTTP/1.1\r\n\r\n".into(), 404),
        ("GET /metrics?x=1 HTTP/1.1\r\n\r\n".into(), 200),
    ] {
        let response = exchange(&server.address, request.as_bytes()).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
    }
    assert!(get(&server.address, "/metrics").unwrap().contains("zelith_gpu_devices 3"));
    let taken = exits_with(1, &mut machine.zelith(&format!("serve --listen {}", server.address)));
    assert!(taken.stderr.contains(&server.address), "{}", taken.stderr);
}
