//! Makes an item of each block of Rust in the README and the manual, named for its page and line.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let (readme, manual) = ("../../README.md", "../../docs");
    println!("cargo::rerun-if-changed={readme}\ncargo::rerun-if-changed={manual}");
    let mut pages = vec![PathBuf::from(readme)];
    for entry in fs::read_dir(manual)? {
        pages.push(entry?.path());
    }

    let mut items = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let stem = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let text = fs::read_to_string(page)?;
        let mut lines = (1..).zip(text.lines());
        while let Some((number, _)) = lines.find(|(_, line)| line.trim().starts_with("```rust")) {
            let code: Vec<_> = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```").collect();
            writeln!(items, "{}", item(&format!("{stem}_line_{number}"), &code.join("\n")))
                .map_err(io::Error::other)?;
        }
    }
    assert!(!items.is_empty(), "no block of Rust was found");
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("snippets.rs"), items)
}

/// A block that has its own imports must stand alone. Any other is the body of a function.
fn item(name: &str, code: &str) -> String {
    if code.starts_with("use ") {
        // A test would be left out before its types are checked.
        return format!(
            "mod {name} {{\n{}\n}}",
            code.replace("#[tokio::test(", "#[tokio::main(flavor = \"current_thread\", ")
        );
    }
    format!(
        "async fn {name}(Given {{ client, txn, password, checkpoint, db, broker }}: Given) -> Ended {{\n{code}\nOk(())\n}}"
    )
}
