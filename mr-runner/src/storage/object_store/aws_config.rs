//! Configures an S3 client as the AWS CLI does: from the environment, and then from a profile in
//! `~/.aws/credentials` and `~/.aws/config`. The crate reads no profiles.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as ConfigKey};

/// Environment variables, or the settings of a profile.
type Settings = BTreeMap<String, String>;

/// The settings of a profile whose credentials only the AWS CLI can obtain.
const UNSUPPORTED_SETTINGS: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "login_session", "credential_process"];

/// Returns the process's environment variables that are UTF-8 and not empty.
pub fn read_environment() -> Settings {
    let variables = std::env::vars_os();
    let variables =
        variables.filter_map(|(name, it)| Some((name.into_string().ok()?, it.into_string().ok()?)));
    variables.filter(|(_, value)| !value.is_empty()).collect()
}

/// Creates a builder with the credentials, the region and the endpoint that `variables` select.
pub fn create_builder(variables: &Settings) -> io::Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new();
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, value);
        }
    }
    let selected_name = variables.get("AWS_PROFILE").or(variables.get("AWS_DEFAULT_PROFILE"));
    let name = selected_name.map_or("default", String::as_str);
    let profile = match read_profile(variables, name)? {
        Some(profile) => profile,
        None if selected_name.is_none() => return Ok(builder),
        None => {
            return Err(io::Error::other(format!(
                "the AWS profile {name:?} is in neither ~/.aws/credentials nor ~/.aws/config; \
                 unset AWS_PROFILE, or export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
            )));
        }
    };
    let is_set = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let has_credentials = is_set(&builder, ConfigKey::AccessKeyId)
        || is_set(&builder, ConfigKey::SecretAccessKey)
        || is_unsigned(&builder)
        || selected_name.is_none() && is_set(&builder, ConfigKey::WebIdentityTokenFile);
    let mut keys = vec![("region", ConfigKey::Region), ("endpoint_url", ConfigKey::Endpoint)];
    let mut unsupported = Vec::from_iter(profile.get_key_value("services"));
    unsupported.retain(|_| {
        !is_set(&builder, ConfigKey::Endpoint) && !is_set(&builder, ConfigKey::S3Endpoint)
    });
    if let Some((_, section)) = unsupported.first() {
        return Err(io::Error::other(format!(
            "the AWS profile {name:?} takes its endpoint from [services {section}], which is not \
             supported; export it as AWS_ENDPOINT_URL"
        )));
    }
    if !has_credentials {
        if let Some(setting) = UNSUPPORTED_SETTINGS.iter().find(|it| profile.contains_key(**it)) {
            return Err(io::Error::other(format!(
                "the AWS profile {name:?} uses {setting}, which is not supported; export its keys \
                 with: eval \"$(aws configure export-credentials --profile {} --format env)\"",
                shlex::try_quote(name).unwrap_or_default()
            )));
        }
        keys.extend([
            ("aws_access_key_id", ConfigKey::AccessKeyId),
            ("aws_secret_access_key", ConfigKey::SecretAccessKey),
            ("aws_session_token", ConfigKey::Token),
        ]);
    }
    for (setting, key) in keys {
        if let Some(value) = profile.get(setting).filter(|_| !is_set(&builder, key)) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

/// Whether requests are sent without credentials, as for a public bucket.
pub fn is_unsigned(builder: &AmazonS3Builder) -> bool {
    builder.get_config_value(&ConfigKey::SkipSignature).is_some_and(|it| is_true(&it))
}

/// Parses a boolean setting as the crate does.
pub fn is_true(value: &str) -> bool {
    ["1", "true", "on", "yes", "y"].contains(&&*value.to_ascii_lowercase())
}

/// Merges the sections of the profile `name` in both files. Returns `None` if there is none.
fn read_profile(variables: &Settings, name: &str) -> io::Result<Option<Settings>> {
    let mut profile = None;
    for (variable, file_name) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let get_default_path =
            || Some([variables.get("HOME")?, ".aws", file_name].iter().collect());
        let Some(path) = variables.get(variable).map(PathBuf::from).or_else(get_default_path)
        else {
            continue;
        };
        let text = match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy_owned(bytes),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                continue;
            }
            Err(error) => {
                return Err(io::Error::other(format!("cannot read {}: {error}", path.display())));
            }
        };
        let is_selected = |section: &str| match section.strip_prefix("profile ") {
            Some(rest) if file_name == "config" => rest.trim().trim_matches('"') == name,
            _ => section == name && (file_name != "config" || name == "default"),
        };
        parse_sections(&text, is_selected, &mut profile);
    }
    Ok(profile)
}

/// Adds the settings in the selected sections of the INI file `text` to `profile`.
fn parse_sections(text: &str, is_selected: impl Fn(&str) -> bool, profile: &mut Option<Settings>) {
    let (mut is_in_profile, mut is_nested) = (false, false);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let content = line.trim();
        if let Some((section, _)) = content.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (is_in_profile, is_nested) = (is_selected(section.trim()), false);
            if is_in_profile {
                profile.get_or_insert_default();
            }
        } else if let Some((name, value)) = content.split_once('=')
            && is_in_profile
            && !content.starts_with(['#', ';'])
            // The indented lines after `s3 =` are the settings of one service.
            && !(is_nested && line.starts_with(char::is_whitespace))
        {
            is_nested = value.is_empty();
            if !is_nested {
                let name = name.trim().to_ascii_lowercase();
                profile.get_or_insert_default().insert(name, value.trim().to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const CONFIG: &str = "[default]\nregion = eu-west-1\n\
        [profile work]\r\nregion=us-west-2\r\ns3 =\r\n  region = nested\r\nendpoint_url = https://s3.example\r\n\
        [profile sso]\nsso_session = company\n";
    const CREDENTIALS: &str = "[default]\naws_access_key_id = A\naws_secret_access_key = a=\n\
        [work]\n# aws_access_key_id = old\naws_access_key_id = B\naws_secret_access_key = b\n";

    /// Returns the key, the secret, the region and the endpoint, separated by spaces.
    fn resolve_settings(variables: &[(&str, &str)]) -> io::Result<String> {
        let home = TempDir::new()?;
        fs::create_dir(home.path().join(".aws"))?;
        fs::write(home.path().join(".aws/config"), CONFIG)?;
        fs::write(home.path().join(".aws/credentials"), CREDENTIALS)?;
        let variables = [&[("HOME", home.path().to_str().unwrap())], variables].concat();
        let builder =
            create_builder(&variables.iter().map(|it| (it.0.into(), it.1.into())).collect())?;
        let keys = [
            ConfigKey::AccessKeyId,
            ConfigKey::SecretAccessKey,
            ConfigKey::Region,
            ConfigKey::Endpoint,
        ];
        Ok(keys.map(|key| builder.get_config_value(&key).unwrap_or("-".into())).join(" "))
    }

    #[test]
    fn variables_override_the_selected_profile() {
        let keys = [("AWS_ACCESS_KEY_ID", "C"), ("AWS_SECRET_ACCESS_KEY", "c")];
        for (variables, expected) in [
            (&[][..], "A a= eu-west-1 -"),
            (&[("AWS_PROFILE", "work")], "B b us-west-2 https://s3.example"),
            (&[("AWS_DEFAULT_REGION", "x")], "A a= x -"),
            (&[("AWS_PROFILE", "sso"), keys[0], keys[1]], "C c - -"),
            (&[("HOME", "/nonexistent")], "- - - -"),
        ] {
            assert_eq!(resolve_settings(variables).unwrap(), expected);
        }
    }

    #[test]
    fn an_unusable_profile_is_an_error() {
        for (name, expected) in [
            ("sso", "aws configure export-credentials --profile sso --format env"),
            ("missing", "the AWS profile \"missing\" is in neither"),
        ] {
            let message = resolve_settings(&[("AWS_PROFILE", name)]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
