use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use stockade_agents::Provider;
use stockade_envguard::{Error, Grants, Login, ParentEnv, Recheck};
use tempfile::tempdir;

const FAR: u64 = 99_999_999_999;

fn dummy_login(provider: Provider, expires: u64) -> Result<Login, Error> {
    let jwt = format!(
        "access.{}.decoy",
        BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expires}).to_string())
    );
    let (path, login) = match provider {
        Provider::Claude => (
            ".claude/.credentials.json",
            json!({"mcpOAuth": "withheld", "claudeAiOauth": {"accessToken": "access-decoy", "refreshToken": "withheld", "expiresAt": expires * 1000, "scopes": [{"a": "withheld"}], "subscriptionType": {"a": "withheld"}}}),
        ),
        Provider::Codex => (
            ".codex/auth.json",
            json!({"OPENAI_API_KEY": "withheld", "tokens": {"access_token": jwt, "refresh_token": "withheld", "id_token": "withheld"}}),
        ),
        _ => (
            ".gemini/oauth_creds.json",
            json!({"access_token": "access-decoy", "refresh_token": "withheld", "id_token": "withheld", "expiry_date": expires * 1000}),
        ),
    };
    let home = tempdir().unwrap();
    let path = home.path().join(path);
    fs::create_dir(path.parent().unwrap()).unwrap();
    fs::write(path, login.to_string()).unwrap();
    Login::read(provider, &ParentEnv::from_iter([("HOME", home.path())]))
}

#[test]
fn no_secret_at_rest_only_the_access_token_is_lent_and_not_for_long() {
    for provider in [Provider::Claude, Provider::Codex, Provider::Gemini] {
        let (login, home) = (dummy_login(provider, FAR).unwrap(), tempdir().unwrap());
        let lent = login.lend(File::open(&home).unwrap()).unwrap();
        let path = home.path().join(login.path());
        let copy = fs::read_to_string(&path).unwrap();
        assert!(
            copy.contains(login.token().expose()) && !copy.contains("withheld"),
            "{copy}"
        );
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!format!("{lent:?}").contains("decoy"));
        assert_eq!(lent.recheck(&mut Grants::new()), Recheck::Unchanged);
        assert!(login.lend(File::open(&home).unwrap()).is_err());
        assert!(path.exists());
        drop(lent);
        assert!(!path.exists());

        let expired = dummy_login(provider, 1000).unwrap_err().to_string();
        assert!(
            expired.contains("expired") && expired.contains("run `"),
            "{expired}"
        );
    }
    let empty = tempdir().unwrap();
    let missing = Login::read(
        Provider::Codex,
        &ParentEnv::from_iter([("HOME", empty.path())]),
    );
    assert!(missing.unwrap_err().to_string().contains("codex login"));
}

fn recheck_after(change: impl FnOnce(&Path)) -> (Recheck, String) {
    let (login, home) = (
        dummy_login(Provider::Claude, FAR).unwrap(),
        tempdir().unwrap(),
    );
    let lent = login.lend(File::open(&home).unwrap()).unwrap();
    change(&home.path().join(login.path()));
    let mut grants = Grants::new();
    let recheck = lent.recheck(&mut grants);
    (
        recheck,
        grants
            .redactor()
            .unwrap()
            .redact_str("access-decoy renewed-decoy"),
    )
}

#[test]
fn login_recheck_redacts_new_values() {
    for text in [
        r#"{"a": [{"accessToken": "renewed\u002ddecoy"}]}"#,
        r#"{"token": "renewed-decoy"#,
    ] {
        let found = recheck_after(|path| fs::write(path, text).unwrap());
        assert_eq!(found, (Recheck::Changed, "[REDACTED] [REDACTED]".into()));
    }
}

#[test]
fn login_recheck_follows_no_link_and_never_blocks() {
    let outside = tempdir().unwrap();
    let decoy = outside.path().join(".credentials.json");
    fs::write(&decoy, "\"renewed-decoy\"").unwrap();
    let replacements: [&dyn Fn(&Path); 5] = [
        &|_| {},
        &|path| symlink(&decoy, path).unwrap(),
        &|path| {
            assert!(
                std::process::Command::new("mkfifo")
                    .arg(path)
                    .status()
                    .unwrap()
                    .success()
            )
        },
        &|path| fs::write(path, vec![b' '; 1 << 20]).unwrap(),
        &|path| {
            fs::remove_dir(path.parent().unwrap()).unwrap();
            symlink(&outside, path.parent().unwrap()).unwrap();
        },
    ];
    for replace in replacements {
        let found = recheck_after(|path| {
            fs::remove_file(path).unwrap();
            replace(path);
        });
        assert_eq!(
            found,
            (Recheck::Unreadable, "[REDACTED] renewed-decoy".into())
        );
        assert!(decoy.exists());
    }
}
