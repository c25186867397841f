//! Costs as tables for a terminal.

use std::collections::BTreeMap;

use zelith_xe::cost::Cost;

use crate::columns;

const HEADINGS: [&str; 14] = [
    "",
    "",
    "launches",
    "instructions",
    "dpas",
    "per useful",
    "in loop",
    "global B",
    "lines",
    "local B",
    "passes",
    "threads",
    "bound us",
    "set by; remarks",
];
const LEFT_ALIGNED: [usize; 3] = [0, 1, 13];

/// Rows of sums over launches.
#[derive(Default)]
pub struct Table {
    rows: Vec<[String; 14]>,
}

fn microseconds(launches: &[&Cost]) -> f64 {
    launches.iter().map(|launch| launch.bound.microseconds).sum()
}

/// With three digits or four, and a prefix.
fn brief(count: u64) -> String {
    let mut value = count as f64;
    for prefix in ["", "k", "M", "G"] {
        if value < 1000.0 {
            let decimals = if prefix.is_empty() { 0 } else { 1 + usize::from(value < 10.0) };
            return format!("{value:.decimals$}{prefix}");
        }
        value /= 1000.0;
    }
    format!("{value:.2}T")
}

impl Table {
    /// Adds a row. `useful_dpas` is how many the arithmetic needs, where that is known.
    ///
    /// # Panics
    /// If there are no launches.
    pub fn add(&mut self, labels: [&str; 2], launches: &[&Cost], useful_dpas: Option<f64>) {
        let sum =
            |count: fn(&Cost) -> u64| launches.iter().map(|&launch| count(launch)).sum::<u64>();
        let longest =
            launches.iter().max_by(|a, b| a.bound.microseconds.total_cmp(&b.bound.microseconds));
        let longest = longest.expect("a row has launches");
        let (instructions, dpas) = (sum(|it| it.instructions), sum(|it| it.dpas));
        let ratio =
            |ratio: Option<f64>| ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}"));

        let mut time_by_resource: BTreeMap<&str, f64> = BTreeMap::new();
        for launch in launches {
            *time_by_resource.entry(&launch.bound.set_by).or_default() += launch.bound.microseconds;
        }
        let set_by = time_by_resource.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let mut remarks: Vec<String> = set_by.iter().map(|(name, _)| (*name).to_owned()).collect();
        let occupancy = longest.occupancy;
        if occupancy.cores_used < occupancy.cores {
            remarks.push(format!("{} of {} cores", occupancy.cores_used, occupancy.cores));
        }
        if let Some(bytes @ 1..) = launches.iter().map(|launch| launch.spill_size).max() {
            remarks.push(format!("spills {bytes} B"));
        }
        if longest.eu_fusion == Some(false) {
            remarks.push("no EU fusion".into());
        }
        if sum(|it| it.dpasw) > 0 {
            remarks.push("dpasw".into());
        }

        self.rows.push([
            labels[0].into(),
            labels[1].into(),
            launches.len().to_string(),
            brief(instructions),
            brief(dpas),
            ratio(useful_dpas.filter(|_| dpas > 0).map(|useful| instructions as f64 / useful)),
            ratio(longest.main_loop.map(|it| it.instructions as f64 / it.dpas as f64)),
            brief(sum(|it| it.global.read_bytes + it.global.written_bytes)),
            brief(sum(|it| it.global.cache_lines)),
            brief(sum(|it| it.local.read_bytes + it.local.written_bytes)),
            brief(sum(|it| it.local.bank_passes)),
            format!("{}/{}", occupancy.threads_per_core, occupancy.max_threads_per_core),
            format!("{:.1}", microseconds(launches)),
            remarks.join("; "),
        ]);
    }

    /// Adds a row for the whole run, and one for each kernel, the costliest first.
    pub fn add_run(&mut self, name: &str, launches: &[Cost]) {
        self.add([name, "all"], &launches.iter().collect::<Vec<_>>(), None);
        let mut by_name: BTreeMap<&str, Vec<&Cost>> = BTreeMap::new();
        for launch in launches {
            by_name.entry(&launch.kernel).or_default().push(launch);
        }
        let mut kernels: Vec<_> = by_name.into_iter().collect();
        kernels.sort_by(|a, b| microseconds(&b.1).total_cmp(&microseconds(&a.1)));
        for (kernel, launches) in kernels {
            self.add(["", kernel], &launches, None);
        }
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lines = columns::table(HEADINGS, self.rows.iter().cloned(), &LEFT_ALIGNED);
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}
