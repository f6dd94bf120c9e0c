use stockade_confine::Root;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Root::open_ambient("src")?;
    root.write("note", "text")?;
    assert_eq!(root.read_to_string("note")?, "text");
    assert!(root.read("../Cargo.toml").unwrap_err().is_refusal());
    Ok(())
}
