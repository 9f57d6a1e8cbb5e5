//! Finds the controller's user's login for a registry, in the order that `docker` uses, and then
//! where `podman login` stores it.

use std::{env, io, path::PathBuf, process::Stdio, time::Duration};

use bollard::auth::DockerCredentials;
use docker_credential::DockerCredential;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

use super::endpoint::{config_dir, read_json, variable};
use crate::{disk, spec::ImageReference};

const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// Long enough for a person to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent that the helper started may keep its stderr open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_LOGGED_CHARS: usize = 500;

#[derive(Default)]
pub struct Login {
    pub credentials: Option<DockerCredentials>,
    /// The first credential helper that failed. A public image is pulled all the same.
    pub failed_helper: Option<String>,
}

pub async fn find(reference: &ImageReference<'_>) -> Login {
    let server = if reference.is_on_docker_hub() { DOCKER_HUB_KEY } else { reference.registry };
    let mut login = Login::default();
    for config in disk::run_blocking(read_configs).await {
        let mut found = None;
        if let Some(helper) = helper_for(&config, server) {
            let mut command = Command::new(&helper);
            match ask_helper(command.arg("get"), server).await {
                Ok(credential) => found = credential,
                Err(problem) => {
                    tracing::warn!(helper, server, problem, "credential helper failed");
                    login.failed_helper.get_or_insert(helper);
                }
            }
        }
        if let Some(credential) = found.or_else(|| stored(&config, server)) {
            login.credentials = Some(for_engine(credential, server));
            break;
        }
    }
    login
}

fn read_configs() -> Vec<Value> {
    let from_variable = variable("DOCKER_AUTH_CONFIG").and_then(|text| {
        // The parser's error could quote a password.
        let invalid = |_: &_| tracing::warn!("DOCKER_AUTH_CONFIG is ignored: it is not JSON");
        serde_json::from_str::<Value>(&text).inspect_err(invalid).ok()
    });
    let podman_files = match variable("REGISTRY_AUTH_FILE") {
        Some(file) => vec![PathBuf::from(file)],
        None => {
            let home_config = env::home_dir().map(|home| home.join(".config"));
            let user_config = variable("XDG_CONFIG_HOME").map(PathBuf::from).or(home_config);
            let dirs =
                [variable("XDG_RUNTIME_DIR").map(PathBuf::from), user_config, Some(config_dir())];
            dirs.into_iter().flatten().map(|dir| dir.join("containers/auth.json")).collect()
        }
    };
    let files = [config_dir().join("config.json")].into_iter().chain(podman_files);
    let read = |file: PathBuf| {
        let config = read_json(&file);
        if config.is_none() && file.exists() {
            tracing::warn!(?file, "registry logins are ignored: the file cannot be read as JSON");
        }
        config
    };
    from_variable.into_iter().chain(files.filter_map(read)).collect()
}

fn helper_for(config: &Value, server: &str) -> Option<String> {
    let name = config["credHelpers"][server].as_str().or(config["credsStore"].as_str())?;
    (!name.is_empty()).then(|| format!("docker-credential-{name}"))
}

/// The library gets only `auths`, since it would run a helper with no deadline.
fn stored(config: &Value, server: &str) -> Option<DockerCredential> {
    let auths = json!({"auths": config["auths"]}).to_string();
    docker_credential::get_credential_from_reader(auths.as_bytes(), server).ok()
}

fn for_engine(credential: DockerCredential, server: &str) -> DockerCredentials {
    let anonymous = DockerCredentials { serveraddress: Some(server.into()), ..Default::default() };
    match credential {
        DockerCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: Some(token), ..anonymous }
        }
        DockerCredential::UsernamePassword(username, password) => {
            DockerCredentials { username: Some(username), password: Some(password), ..anonymous }
        }
    }
}

/// None if the helper has no login for the server. An error is safe to log.
async fn ask_helper(
    command: &mut Command,
    server: &str,
) -> Result<Option<DockerCredential>, String> {
    let (succeeded, stdout, stderr) = timeout(HELPER_TIMEOUT, run(command, server))
        .await
        .map_err(|_| format!("it gave no answer in {} s", HELPER_TIMEOUT.as_secs()))?
        .map_err(|error| format!("it cannot be run: {error}"))?;
    read_answer(succeeded, &stdout, &stderr)
}

fn read_answer(
    succeeded: bool,
    stdout: &str,
    stderr: &str,
) -> Result<Option<DockerCredential>, String> {
    if !succeeded {
        if stdout.contains("credentials not found") {
            return Ok(None);
        }
        // A helper prints its error on stdout, where a login would begin with a brace.
        let [stdout, stderr] = [stdout, stderr].map(|text| text.split('{').next().unwrap_or(""));
        return Err(format!("{stdout} {stderr}").trim().chars().take(MAX_LOGGED_CHARS).collect());
    }
    let answer: Value = serde_json::from_str(stdout).unwrap_or_default();
    match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        (_, Some("")) => Ok(None),
        (Some("<token>"), Some(token)) => Ok(Some(DockerCredential::IdentityToken(token.into()))),
        (Some(user), Some(secret)) => {
            Ok(Some(DockerCredential::UsernamePassword(user.into(), secret.into())))
        }
        _ => Err("its answer could not be read".into()),
    }
}

/// Returns whether the command succeeded, its stdout and its stderr.
async fn run(command: &mut Command, input: &str) -> io::Result<(bool, String, String)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    // If the write fails, the exit code says why.
    drop(child.stdin.take().expect("it is piped").write_all(input.as_bytes()).await);
    let mut stdout = child.stdout.take().expect("it is piped").take(MAX_OUTPUT_BYTES);
    let mut stderr = child.stderr.take().expect("it is piped").take(MAX_OUTPUT_BYTES);
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    stdout.read_to_end(&mut output).await?;
    let status = child.wait().await?;
    drop(timeout(STDERR_TIMEOUT, stderr.read_to_end(&mut errors)).await);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok((status.success(), text(&output), text(&errors)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_helper_that_waits_for_a_prompt_is_given_up() {
        let problem = ask_helper(Command::new("sleep").arg("3600"), "r").await.unwrap_err();
        assert!(problem.contains("no answer"), "{problem}");
    }

    #[test]
    fn a_helper_with_no_login_has_not_failed() {
        assert_eq!(read_answer(false, "credentials not found in native keychain\n", ""), Ok(None));
        assert_eq!(read_answer(true, r#"{"Username":"","Secret":""}"#, ""), Ok(None));
        let token = read_answer(true, r#"{"Username":"<token>","Secret":"t"}"#, "");
        assert_eq!(token, Ok(Some(DockerCredential::IdentityToken("t".into()))));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_no_problem_quotes_a_login(succeeded: bool, before in ".{0,9}", after in ".{0,9}") {
            let text = format!(r#"{before}{{"Username":"u","Secret":"swordfish1"{after}"#);
            let problem = read_answer(succeeded, &text, &text).err().unwrap_or_default();
            prop_assert!(!problem.contains("swordfish1"));
        }
    }
}
