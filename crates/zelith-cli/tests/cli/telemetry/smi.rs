use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use zelith_rigs::FakeLinux;

use super::{HOSTILE_NAME, Machine, has_control_codes};
use crate::process::{Running, eventually};
use crate::support::{exits_with, succeeds, zelith};
use crate::terminal::squeezed;

/// What `line` prints once a reading has caught every counter moving, as `is_whole` judges.
fn while_working(machine: &Machine, line: &str, is_whole: impl Fn(&str) -> bool) -> String {
    machine.while_working(|| {
        eventually(|| {
            let stdout = succeeds(&mut machine.zelith(line)).stdout;
            if is_whole(&stdout) { Ok(stdout) } else { Err(stdout) }
        })
    })
}

#[test]
fn the_table_fits_80_columns_and_tells_of_faults_but_not_of_what_is_always_so() {
    let table = while_working(&Machine::new(), "smi", |table| {
        table.contains("75%") && table.contains("25%")
    });
    assert!(
        table.lines().take(8).all(|line| line.chars().count() <= 80) && !has_control_codes(&table),
        "{table}"
    );
    let lines = squeezed(&table);
    assert_eq!(lines[0], "GPU Name PCI Load Memory Power Temp Clock");
    assert!(
        lines[1].starts_with("0 Arc B580 03:00.0 75% - ")
            && lines[1].ends_with("/190 W 61°C 2400 MHz"),
        "{table}"
    );
    assert_eq!(
        lines[2..4],
        [
            "1 Arc A770 08:00.0 0% - -/190 W 54°C 2100 MHz",
            "2 Arc B580 0c:00.0 asleep -/12288 MiB - - -"
        ]
    );
    assert_eq!(lines[7], "0 4100 75% 2048 MiB <1 MiB trainer");
    assert_eq!(lines[8..], ["", "GPU 1 power: the energy counter does not move"]);
}

#[test]
fn an_integrated_gpus_row_marks_what_it_shares_and_wake_reads_a_sleeping_card() {
    let machine = Machine::new().with_integrated();
    let table =
        squeezed(&while_working(&machine, "smi --wake -i 0,3", |table| table.contains(" W* ")));
    assert!(
        table[1].contains(" 512/16384 MiB* ") && table[1].ends_with(" 55°C* 800 MHz"),
        "{table:?}"
    );
    assert!(table[2].ends_with("-/190 W 61°C 2400 MHz") && table[3].starts_with("* "), "{table:?}");
}

#[test]
fn the_report_has_sections_sources_and_reasons_within_80_columns() {
    let report = succeeds(&mut Machine::new().with_integrated().zelith("smi -q")).stdout;
    let fits = report.lines().all(|line| line.chars().count() <= 80 || line.contains('/'));
    assert!(fits && !has_control_codes(&report), "{report}");
    let mut rest = &*squeezed(&report).join("\n");
    for part in [
        "GPU 0: Intel Arc Graphics (Lunar Lake)\n",
        "Memory, shared with the system\nUsed by the GPU 512.0 MiB fdinfo\n",
        "Temperature\nProcessor package 55°C hwmon\n",
        "GPU 1: Intel Arc B580\n",
        "Memory\nNot known used, size, CPU-visible size: it takes an ioctl",
        "Power\n",
        "Limit 190 W hwmon\n",
        "Clock: media\nActual 1200 MHz sysfs\n",
        "Process 4100: trainer\nCommand /opt/venv/bin/trainer --model",
        "GPU 3: Intel Arc B580\n",
        "asleep, and left so: --wake reads the rest",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in\n{report}")).1;
    }
}

#[test]
fn json_has_the_promised_fields_and_keeps_a_name_exactly() {
    let printed = while_working(&Machine::new(), "smi --json", |json| {
        json.contains("75.0") && json.contains("\"card\"")
    });
    assert!(!has_control_codes(&printed), "{printed}");
    let devices = &serde_json::from_str::<Value>(&printed).unwrap()["devices"];
    let expected = json!({
        "pci": "0000:03:00.0", "name": "Intel Arc B580", "state": "active", "utilization_percent": 75.0,
        "frequency_mhz": 2400.0, "temperature_c": 61.0, "power_limit_w": 190.0,
        "memory_used_bytes": null, "memory_total_bytes": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(devices[0].get(field), Some(value), "{field}");
    }
    assert_eq!(devices[0]["sources"]["power_w"], "hwmon");
    assert!(devices[0]["missing"]["memory_total_bytes"].as_str().unwrap().contains("ioctl"));
    let process = &devices[0]["processes"][0];
    let fields = ["pid", "name", "vram_bytes", "host_bytes"].map(|field| &process[field]);
    assert_eq!(json!(fields), json!([52, HOSTILE_NAME, 4_u64 << 30, 300 << 10]));
    assert_eq!((&devices[2]["state"], &devices[2]["power_w"]), (&json!("suspended"), &Value::Null));
}

#[test]
fn queries_print_as_nvidia_smi_does() {
    let machine = Machine::new();
    let query = |rest: &str| succeeds(&mut machine.zelith(&format!("smi {rest}"))).stdout;
    let fields = "--query-gpu=index,name,temperature.gpu,power.limit,clocks.gr,memory.used";
    assert_eq!(
        query(&format!("{fields} --format=csv -i 0,0c:00.0")),
        "index, name, temperature.gpu, power.limit [W], clocks.current.graphics [MHz], memory.used [MiB]\n\
         0, Intel Arc B580, 61, 190.00 W, 2400 MHz, [N/A]\n2, Intel Arc B580, [N/A], [N/A], [N/A], [N/A]\n"
    );
    assert_eq!(
        query(&format!("{fields} --format=csv,noheader,nounits --id=1")),
        "1, Intel Arc A770, 54, 190.00, 2100, [N/A]\n"
    );
    assert_eq!(
        query("--query-compute-apps=pid,process_name,used_memory --format=csv,noheader"),
        concat!(r#"52,"'=1+\u{1b}[31m\u{9b}""a\"",\nb", 4096 MiB"#, "\n4100, trainer, 2048 MiB\n")
    );
    assert_eq!(query("-L").lines().count(), 3);
    assert!(query("--help-query-gpu").contains("utilization.gpu [%]"));
}

#[test]
fn a_loop_prints_one_header_and_ends_quietly_when_its_reader_does() {
    let machine = Machine::new();
    for period in ["-l 0.05", "--loop=0.05", "-lms 50", "--loop-ms=50"] {
        let mut command =
            machine.zelith(&format!("smi -i 0 --query-gpu=temperature.gpu --format=csv {period}"));
        let mut running = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
        assert_eq!(
            lines.take(4).map(Result::unwrap).collect::<Vec<_>>(),
            ["temperature.gpu", "61", "61", "61"]
        );
        assert!(running.0.wait().unwrap().success());
    }
}

#[test]
fn mistakes_are_named() {
    let machine = Machine::new();
    for (status, line, advice) in [
        (1, "smi --query-gpu=name,watts", "\"watts\" is not a field"),
        (1, "smi --query-gpu=inforom.", "is not a field"),
        (1, "smi --json dmon", "dmon has its own"),
        (2, "smi dmon -s x", "pucvmet"),
        (1, "smi -i 3", "there is no GPU 3"),
        (1, "top", "needs a terminal"),
        (2, "smi -i first", "PCI address"),
        (2, "smi --loop=0", "seconds"),
        (2, "smi --loop=nan", "seconds"),
        (2, "smi --json --query-gpu=name", "cannot be used with"),
        (2, "smi --format=csv", "--query-gpu"),
        (2, "serve --listen nowhere", "port"),
    ] {
        let stderr = exits_with(status, &mut machine.zelith(line)).stderr;
        assert!(stderr.contains(advice), "{line}: {stderr}");
    }
    assert!(
        exits_with(1, &mut zelith("smi --root /no/such/tree")).stderr.contains("/no/such/tree")
    );
}

#[test]
fn no_gpu_is_an_error_for_people_and_an_empty_list_for_scripts() {
    let empty = FakeLinux::default();
    assert!(exits_with(1, zelith("smi --root").arg(empty.root())).stderr.contains("no Intel GPU"));
    let json = succeeds(zelith("smi --json --root").arg(empty.root())).stdout;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["devices"], json!([]));
}
