//! Keeps the table in `docs/operators.md` true. `ZELITH_UPDATE_DOCS=1` rewrites it.

use std::fs;

use zelith::Model;
use zelith::onnx::Error;

use super::cases::{Outcome, SUITE, Span};
use super::{OUTCOMES, count};

const HEADING: &str = "## Operators\n";

fn row(operator: &str, stub: &Span) -> String {
    // Cases of a single node, or for control flow those in which the operator appears at all.
    let outcomes = |belongs: &dyn Fn(&[String]) -> bool| -> Vec<&Outcome> {
        let all = SUITE.node_tests.iter().zip(&*OUTCOMES);
        all.filter(|(case, _)| belongs(&case.operators)).map(|(_, outcome)| outcome).collect()
    };
    let mut own = outcomes(&|operators| operators == [operator]);
    if own.is_empty() {
        own = outcomes(&|operators| operators.iter().any(|name| name == operator));
    }
    let [gpu, host] = [false, true]
        .map(|on_host| own.iter().filter(|&&it| *it == Outcome::Passed { on_host }).count());
    // ONNX has no plain node test for a sequence or a random operator.
    let mut own_models = SUITE.models.iter().chain(&SUITE.draws);
    let has_own_model = own_models.any(|case| case.operators.iter().any(|name| name == operator));
    let place = match (Model::from_bytes(stub.bytes()), gpu, host) {
        (Err(Error::Unsupported { .. }), ..) => "unsupported",
        (_, 0, 0) if !own.is_empty() || !has_own_model => {
            panic!("{operator} is accepted, but passes no test")
        }
        (_, _, 0) => "GPU",
        (_, 0, _) => "host",
        _ => "GPU or host",
    };
    format!("| {operator} | {place} | {gpu} | {host} | {} |\n", own.len() - gpu - host)
}

#[test]
fn the_table_of_operators_is_current() {
    let [gpu, host] = [false, true].map(|on_host| count(Outcome::Passed { on_host }));
    let (all, passed) = (OUTCOMES.len(), gpu + host);
    let rows: String = SUITE.operators.iter().map(|(name, stub)| row(name, stub)).collect();
    let table = format!(
        "\nOf the {all} plain node tests, {passed} pass: {gpu} with no operation on the host, and {host} \
         with one. The other {} are refused by name.\n\n\
         | Operator | Runs on | With GPU kernels | On the host | Refused |\n|---|---|--:|--:|--:|\n{rows}",
        all - passed
    );
    let path = zelith_rigs::workspace_root().join("docs/operators.md");
    let page = fs::read_to_string(&path).unwrap();
    let current = [page.split_once(HEADING).unwrap().0, HEADING, &table].concat();
    if std::env::var_os("ZELITH_UPDATE_DOCS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "run this test with ZELITH_UPDATE_DOCS=1");
    }
}
