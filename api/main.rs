//! Lists the public items in a crate's rustdoc JSON, for `scripts/check-api`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("give the JSON file")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Whether a type is `Send` or `Sync` is a promise. These are the compiler's own business.
    let noise = ["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for"];
    for item in api.items().map(ToString::to_string) {
        if !noise.iter().any(|it| item.contains(it)) {
            println!("{item}");
        }
    }
    Ok(())
}
