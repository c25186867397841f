//! Commands made of named steps, among which the user may choose.

pub type Step<'a> = (&'a str, &'a dyn Fn() -> Result<(), String>);

/// Runs the `wanted` steps, or all of them, and goes on past a failure so that one run shows everything.
pub fn run_steps(steps: &[Step<'_>], wanted: &[String]) -> Result<(), String> {
    let names: Vec<&str> = steps.iter().map(|step| step.0).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("there is no step `{unknown}`: choose from {}", names.join(", ")));
    }
    let mut failed = Vec::new();
    for &(name, step) in steps {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            eprintln!("step: {name}");
            if let Err(message) = step() {
                eprintln!("{message}");
                failed.push(name);
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("these failed: {}", failed.join(", "))) }
}
