//! The default kernels may not grow. The tests in `products` hold the same counts against oneDNN's.

use zelith_costs::SAMPLE;
use zelith_costs::baseline::Baseline;

use crate::on_rig;

fn check(gpu: &str) {
    on_rig(gpu, Some(SAMPLE), || {
        let growth = Baseline::measure().unwrap().growth_past(&Baseline::committed(gpu).unwrap());
        let advice =
            "If that is meant, or Intel's compiler changed, run `cargo xtask costs --commit`.";
        assert!(growth.is_empty(), "on {gpu}:\n{}\n{advice}", growth.join("\n"));
    });
}

#[test]
fn counts_stay_within_the_committed_ones_on_bmg() {
    check("bmg");
}

#[test]
fn counts_stay_within_the_committed_ones_on_lnl_m() {
    check("lnl-m");
}

#[test]
fn counts_stay_within_the_committed_ones_on_acm_g10() {
    check("acm-g10");
}

#[test]
fn counts_stay_within_the_committed_ones_on_mtl() {
    check("mtl");
}

#[test]
fn growth_of_more_than_five_percent_is_found() {
    let counts = |row: &str| Baseline::parse(&format!(r#"{{"operations": {{{row}}}}}"#)).unwrap();
    let committed = counts(r#""copy": [1000, 0, 100, 100, 100, 100, 0, 0, 0]"#);
    let growth = |row| counts(row).growth_past(&committed);
    assert_eq!(growth(r#""copy": [1050, 0, 1, 100, 100, 100, 0, 0, 0]"#), [""; 0]);
    assert_eq!(
        growth(r#""copy": [1051, 0, 100, 100, 100, 100, 64, 0, 0]"#),
        ["copy: instructions grew from 1000 to 1051", "copy: scratch bytes grew from 0 to 64"]
    );
    assert_eq!(growth(r#""sum": [1, 1, 1, 1, 1, 1, 1, 0, 0]"#), ["sum: no counts are committed"]);
}
