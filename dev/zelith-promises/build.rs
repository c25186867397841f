//! Gathers the release's examples and the manual's Rust blocks as source files.

use std::path::Path;
use std::{env, fs};

use zelith_rigs::{manual_blocks, released_file, released_paths};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../docs");
    println!("cargo::rerun-if-changed=../../README.md");
    let folder = env::var_os("OUT_DIR").expect("cargo names a folder");
    let folder = Path::new(&folder);
    // An archive of the source has no history. It still builds, and the tests say what they lack.
    let examples = examples().unwrap_or_else(|error| {
        format!("const EXAMPLES: Result<&[Example], &str> = Err({error:?});")
    });
    fs::write(folder.join("examples.rs"), examples)?;
    fs::write(folder.join("manual.rs"), manual())
}

/// Each example as a module, and the list `EXAMPLES`.
fn examples() -> Result<String, String> {
    let (mut modules, mut list) = (String::new(), String::new());
    for path in released_paths()? {
        let Some(name) = path.split_once("/examples/").and_then(|it| it.1.strip_suffix(".rs"))
        else {
            continue;
        };
        let start = "pub fn start() -> std::process::ExitCode { std::process::Termination::report(main()) }";
        modules += &format!("mod {name} {{\n{}\n{start}\n}}\n", released_file(&path)?);
        list += &format!("({name:?}, {name}::start),");
    }
    Ok(format!("{modules}const EXAMPLES: Result<&[Example], &str> = Ok(&[{list}]);"))
}

/// Each block as the body of a function that may use `?`, and the list `BLOCKS`.
fn manual() -> String {
    let block = |(page, code): (std::path::PathBuf, String)| {
        format!("({:?}, || {{\n{code}Ok(()) }}),\n", page.file_name().unwrap_or_default())
    };
    let blocks: String = manual_blocks("rust").into_iter().map(block).collect();
    format!("const BLOCKS: &[(&str, Block)] = &[\n{blocks}];")
}
