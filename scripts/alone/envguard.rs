use stockade_envguard::{EnvPolicy, Grants, ParentEnv};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let parent = ParentEnv::from_iter([("GIVEN", "decoy-token"), ("OTHER", "text")]);
    let child = EnvPolicy::new().secret("GIVEN".parse()?).build(&parent)?;
    assert!(child.get("GIVEN").is_some() && child.get("OTHER").is_none());
    let redactor = Grants::from_iter(child.secrets()).redactor()?;
    assert!(!redactor.redact_str("it is decoy-token").contains("decoy"));
    Ok(())
}
