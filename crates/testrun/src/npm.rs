//! Starting a package's script without waiting for npm.

/// A command that runs the script behind `npm test` or `npm run NAME` by itself, since npm often takes longer to start than a few tests take.
///
/// `read` gives the text of a file, from the folder in which the command starts. The result is `None` for any other command, for a
/// script that has a `pre` or `post` script or uses a variable of npm's, and where `.npmrc` changes how scripts start. The tests get none of those variables, so confirm a failure with npm.
pub fn without_npm(
    command: &[String],
    read: impl Fn(&str) -> Option<String>,
) -> Option<Vec<String>> {
    let words = Vec::from_iter(command.iter().map(String::as_str));
    let mut parts = words.splitn(2, |word| *word == "--");
    let (own, arguments) = (parts.next()?, parts.next().unwrap_or_default());
    let own = own
        .iter()
        .filter(|word| !matches!(**word, "-s" | "--silent"));
    let name = match Vec::from_iter(own.copied())[..] {
        ["npm", "test" | "t"] => "test",
        ["npm", "run" | "run-script", name] => name,
        _ => return None,
    };
    let settings = read(".npmrc").unwrap_or_default();
    if settings.contains("node-options") || settings.contains("script-shell") {
        return None;
    }
    let manifest: serde_json::Value = serde_json::from_str(&read("package.json")?).ok()?;
    let script = |name: &str| manifest["scripts"][name].as_str();
    let has_hook = ["pre", "post"].map(|when| script(&format!("{when}{name}")).is_some());
    let script = script(name).filter(|it| !has_hook.contains(&true) && !it.contains("npm_"))?;
    let rest = if arguments.is_empty() { "" } else { r#" "$@""# };
    let line = format!("PATH=$PWD/node_modules/.bin:$PATH; {script}{rest}");
    let all = ["sh", "-c", &line, "sh"]
        .into_iter()
        .chain(arguments.iter().copied());
    Some(all.map(str::to_owned).collect())
}
