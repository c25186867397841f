//! `zelith devices`.

use serde_json::{Value, json};
use zelith_rigs::Rig;

use crate::bridge::FAULTS;
use crate::support::{ZELITH, exits_with, succeeds};

fn listed(rig: &Rig) -> Value {
    let printed = succeeds(rig.command(ZELITH).args(["devices", "--json"]));
    serde_json::from_str::<Value>(&printed.stdout).unwrap()["devices"].take()
}

#[test]
fn lists_discrete_cards_first_with_their_limits() {
    let rig = Rig::bridge("tgllp,npu,acm-g10");
    let devices = listed(&rig);
    let column = |name| json!([devices[0][name], devices[1][name], devices[2][name]]);
    assert_eq!(column("device_id"), json!([0x56a0, 0x9a49, null]));
    assert_eq!(column("max_group_size"), json!([1024, 512, null]));
    assert_eq!(devices[0]["max_allocation_bytes"], 4_294_959_104u64);

    let text = succeeds(rig.command(ZELITH).arg("devices")).stdout;
    let headlines: Vec<_> = text.lines().filter(|line| line.starts_with("gpu:")).collect();
    assert!(
        matches!(headlines[..], [a, b] if a.contains("(discrete") && b.contains("(integrated")),
        "{text}"
    );
    assert!(text.contains("512 EUs"), "{text}");
}

#[test]
fn lists_the_tiles_of_intels_driver() {
    let rig = Rig::simulated("pvc").env("CreateMultipleSubDevices", "2");
    let devices = listed(&rig.env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"));
    assert_eq!(devices[0]["tiles"].as_array().unwrap().len(), 2);
    assert!(devices[0]["ip_version"].as_str().unwrap().starts_with("12.60."));
}

#[test]
fn no_gpu_is_an_empty_list_but_a_failing_driver_is_an_error() {
    assert_eq!(listed(&Rig::bridge("none")), json!([]));
    let rig = Rig::bridge("bmg").env(FAULTS, "zeDeviceGet=fail");
    assert!(exits_with(1, rig.command(ZELITH).arg("devices")).stderr.contains("zeDeviceGet"));
}
