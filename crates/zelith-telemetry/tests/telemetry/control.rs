//! Settings are written, read back and restored.

use std::fmt::{Debug, Display};

use zelith_rigs::Rig;
use zelith_telemetry::ErrorKind;
use zelith_telemetry::control::{Control, FrequencyRange, Setting};

use crate::PCI;
use crate::sysman::{DENIED, calls, scripted};

fn card() -> Control {
    Control::open(PCI.parse().unwrap()).unwrap()
}

fn range(min_mhz: f64, max_mhz: f64) -> FrequencyRange {
    FrequencyRange { min_mhz, max_mhz }
}

fn values<T: Copy + PartialEq + Display>(settings: &[Setting<T>]) -> Vec<T> {
    settings.iter().map(|setting| setting.get().unwrap()).collect()
}

/// Each setting takes `exact`, turns `excessive` into `clamped`, and leaves the others alone.
fn exercise<T: Copy + PartialEq + Display + Debug>(
    settings: &[Setting<T>],
    exact: T,
    excessive: T,
    clamped: T,
) {
    let original = values(settings);
    for (index, setting) in settings.iter().enumerate() {
        for (requested, after) in [(exact, exact), (excessive, clamped)] {
            let guard = setting.hold(requested).unwrap();
            let change = guard.change();
            assert_eq!(
                (change.before, change.after, change.was_adjusted()),
                (original[index], after, requested != after)
            );
            let mut expected = original.clone();
            expected[index] = after;
            assert_eq!(values(settings), expected);
            guard.restore().unwrap();
            assert_eq!(values(settings), original);
        }
    }
}

#[test]
fn each_control_is_set_read_back_and_restored_and_a_clamp_is_reported() {
    Rig::bridge("pvc").run(|| {
        let (power, clocks, factors) = (
            card().power_limits().unwrap(),
            card().frequency_ranges().unwrap(),
            card().performance_factors().unwrap(),
        );
        assert_eq!(
            (values(&power), clocks.len(), factors.len()),
            (vec![190.0, 220.0, 380.0], 4, 4)
        );
        exercise(&power, 120.5, 900.0, 400.0);
        exercise(&clocks, range(600.0, 900.0), range(300.4, 1599.6), range(300.0, 1600.0));
        exercise(&factors, 75.0, 99.0, 100.0);
    });
}

#[test]
fn a_power_guard_restores_on_a_panic_and_can_restore_no_limit() {
    Rig::bridge("bmg,bmg").run(|| {
        let limits = || {
            Control::all()
                .unwrap()
                .iter()
                .map(|card| card.power_limits().unwrap()[0].get().unwrap())
                .collect::<Vec<_>>()
        };
        let job = std::panic::catch_unwind(|| {
            let _limit = card().limit_power(100.0).unwrap();
            std::panic::panic_any(limits());
        });
        assert_eq!(*job.unwrap_err().downcast::<Vec<f64>>().unwrap(), [100.0, 190.0]);
        assert_eq!(limits(), [190.0, 190.0]);
        card().limit_power(0.0).unwrap().keep();
        drop(card().limit_power(100.0).unwrap());
        assert_eq!(limits(), [0.0, 190.0]);
    });
}

#[test]
fn a_card_with_no_sustained_limit_is_held_by_its_burst_limit() {
    scripted("bmg", "burst-only", "")
        .run(|| assert_eq!(card().limit_power(100.0).unwrap().change().before, 220.0));
}

#[test]
fn a_denied_write_says_so_and_changes_nothing() {
    let faults = ["zesPowerSetLimitsExt", "zesFrequencySetRange", "zesPerformanceFactorSetConfig"];
    scripted("bmg", "", &faults.map(|call| format!("{call}={DENIED}")).join(",")).run(|| {
        let errors = [
            card().limit_power(100.0).err(),
            card().frequency_ranges().unwrap()[0].set(range(600.0, 900.0)).err(),
            card().performance_factors().unwrap()[0].set(75.0).err(),
        ];
        for error in errors.map(|error| error.unwrap().to_string()) {
            assert!(
                error.contains("denied") && error.contains(PCI) && error.contains("run as root"),
                "{error}"
            );
        }
        assert_eq!(values(&card().power_limits().unwrap())[0], 190.0);
    });
}

#[test]
fn a_write_that_fails_half_way_is_undone_and_a_failed_restore_is_reported() {
    scripted("bmg", "half-written=100000", &format!("zesPowerSetLimitsExt#4={DENIED}")).run(|| {
        assert!(card().limit_power(100.0).is_err());
        let guard = card().limit_power(120.0).unwrap();
        assert_eq!(guard.change().before, 190.0);
        assert!(guard.restore().unwrap_err().to_string().contains("cannot restore"));
    });
}

#[test]
fn nonsense_never_reaches_the_driver() {
    Rig::bridge("bmg,tgllp").run_logged(|| {
        for bad in [-5.0, f64::NAN, f64::INFINITY, 1e12] {
            assert!(card().limit_power(bad).is_err());
            assert!(card().performance_factors().unwrap()[0].set(bad).is_err());
            assert!(card().frequency_ranges().unwrap()[0].set(range(bad, 900.0)).is_err());
        }
        assert_eq!(
            ["zesPowerSet", "zesFrequencySet", "zesPerformanceFactorSet"].map(calls),
            [0; 3]
        );
        assert!(Control::open("09:00.0".parse().unwrap()).is_err());
        assert!(
            Control::all().unwrap()[1]
                .limit_power(15.0)
                .err()
                .unwrap()
                .to_string()
                .contains("offers none")
        );
    });
}

#[test]
fn a_frequency_outside_the_hardwares_range_is_refused_before_either_end_is_written() {
    Rig::bridge("bmg").run_logged(|| {
        let clock = card().frequency_ranges().unwrap().remove(0);
        assert_eq!(clock.default_value(), Some(range(300.0, 2850.0)));
        for outside in [range(299.0, 900.0), range(600.0, 2851.0)] {
            let error = clock.set(outside).unwrap_err();
            assert!(error.to_string().contains("allows 300-2850 MHz"), "{error}");
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
        assert_eq!(calls("zesFrequencySet"), 0);
    });
}

#[test]
fn a_limit_of_zero_is_refused_where_the_card_would_enforce_it() {
    for (script, refused) in [("", [false, false, true]), ("windows-limits", [true; 3])] {
        scripted("bmg", script, "").run(|| {
            for (limit, refused) in card().power_limits().unwrap().iter().zip(refused) {
                let before = limit.get().unwrap();
                let kind = limit.set(0.0).err().map(|error| error.kind());
                assert_eq!(kind, refused.then_some(ErrorKind::InvalidInput));
                assert_eq!(limit.get().unwrap(), if refused { before } else { 0.0 });
            }
        });
    }
}

#[test]
fn under_wsl_sysman_is_not_started() {
    scripted("bmg", "", "zesInit=abort").env("WSL_DISTRO_NAME", "Debian").run(|| {
        assert!(Control::all().err().unwrap().to_string().contains("WSL"));
    });
}
