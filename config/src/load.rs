//! Reads a TOML file, and words its faults so that they name file, line and cause.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};

/// A configuration that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// The contents of a configuration file. Each value checks itself as it is parsed, which is how
/// every fault gets a line number.
pub trait Settings: DeserializeOwned + Default + Send + 'static {
    /// Checks what no one value or table shows.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Makes the paths that are used later relative to the file's folder.
    fn anchor(&mut self, _folder: &Path) {}

    /// The other files that the settings name. They are watched too.
    fn named_files(&self, _folder: &Path) -> Result<Vec<PathBuf>, String> {
        Ok(Vec::new())
    }

    /// Reads those files.
    fn take_files(&mut self, _files: &[PathBuf]) -> Result<(), String> {
        Ok(())
    }
}

/// Reads `path`, or gives the defaults when there is none.
pub fn load<T: Settings>(path: Option<&Path>) -> Result<T, ConfigError> {
    path.map_or_else(|| Ok(T::default()), |path| complete(path, &read(path)?))
}

/// The settings in `text`, with the files that they name.
pub(crate) fn complete<T: Settings>(path: &Path, text: &str) -> Result<T, ConfigError> {
    let mut settings: T = parse(path, text)?;
    settings.anchor(folder_of(path));
    let taken = settings.named_files(folder_of(path)).and_then(|files| settings.take_files(&files));
    taken.map_err(|fault| ConfigError(format!("{fault} (named in {})", path.display())))?;
    Ok(settings)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

pub(crate) fn read(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))
}

pub(crate) fn parse<T: Settings>(path: &Path, text: &str) -> Result<T, ConfigError> {
    let settings: T = toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        ConfigError(format!("{}:{line}: {}", path.display(), reword(error.message())))
    })?;
    settings.check().map_err(|fault| ConfigError(format!("{}: {fault}", path.display())))?;
    Ok(settings)
}

/// serde lists every key that it knows; the nearest one is more use.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => {
            let known: Vec<&str> = quoted.collect();
            match closest(key, known.iter().copied()) {
                Some(near) => format!("unknown key \"{key}\"; did you mean \"{near}\"?"),
                None => format!("unknown key \"{key}\"; the keys here are {}", known.join(", ")),
            }
        }
        _ => message.trim().replace('\n', "; "),
    }
}

/// The known word that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// Below this Jaro-Winkler similarity a suggestion misleads more than it helps.
    const ALIKE: f64 = 0.8;
    let scored = known.into_iter().map(|word| (strsim::jaro_winkler(typed, word), word));
    scored.filter(|(score, _)| *score >= ALIKE).max_by(|a, b| a.0.total_cmp(&b.0)).map(|s| s.1)
}

/// Parses a `T` and passes it through `check`, whose complaint is reported at the value's line.
pub(crate) fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de>, U>(
    deserializer: D,
    check: impl FnOnce(T) -> Result<U, String>,
) -> Result<U, D::Error> {
    check(T::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// A string, or a list of them. serde would quote a value of the wrong type, with any password in it.
pub(crate) fn strings(value: toml::Value) -> Option<Vec<String>> {
    let text = |value: &toml::Value| value.as_str().map(str::to_owned);
    match &value {
        toml::Value::Array(all) => all.iter().map(text).collect(),
        one => text(one).map(|one| vec![one]),
    }
}

/// Where a daemon keeps its files: `/var/lib` for root, else the user's own state folder.
pub(crate) fn default_directory(name: &str) -> PathBuf {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    let own = variable("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| variable("HOME").map(|home| Path::new(&home).join(".local/state")));
    match own {
        Some(folder) if !rustix::process::geteuid().is_root() => folder.join(name),
        _ => Path::new("/var/lib").join(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AdvisorConfig, AgentConfig};

    fn fault<T: Settings + std::fmt::Debug>(text: &str) -> String {
        parse::<T>(Path::new("a.toml"), text).unwrap_err().to_string()
    }

    #[test]
    fn a_misspelt_key_gets_its_line_and_a_suggestion() {
        assert_eq!(
            fault::<AdvisorConfig>("\n\n[retension]\nraw_days = 3\n"),
            "a.toml:3: unknown key \"retension\"; did you mean \"retention\"?"
        );
    }

    #[test]
    fn a_bad_value_gets_its_line_and_cause() {
        let price = "[[price]]\naccelerator = \"h100\"\nusd_per_device_hour = -2\n";
        for (text, start, cause) in [
            (price, "a.toml:3:", "above zero"),
            ("\nprovider = \"awz\"", "a.toml:2:", "aws"),
            ("listen = \"nowhere\"", "a.toml:1:", "socket address"),
            ("[retention]\nevidence_days = 2", "a.toml:2:", "at least 10"),
            ("\nlisten = ", "a.toml:2:", ""),
        ] {
            let message = fault::<AdvisorConfig>(text);
            assert!(message.starts_with(start) && message.contains(cause), "{message}");
        }
        assert!(fault::<AgentConfig>("advisor = \"ftp://x:1\"").contains("http://HOST:PORT"));
        assert!(fault::<AgentConfig>("accelerator = \"h1000\"").contains("unknown accelerator"));
    }

    #[test]
    fn advisors_are_a_string_or_a_list_and_a_password_is_never_split_into_view() {
        let of = |value: &str| {
            let config = parse::<AgentConfig>(Path::new("a.toml"), &format!("advisor = {value}"));
            config.unwrap().advisors
        };
        assert_eq!(of("'a:1'"), ["a:1"]);
        assert_eq!(of("'a:1, b:2,a:1'"), ["a:1", "b:2"]);
        assert_eq!(of("['a:1', 'https://b']"), ["a:1", "https://b"]);
        assert!(fault::<AgentConfig>("advisor = []").contains("at least one"));
        assert!(fault::<AgentConfig>("advisor = ['a:1', 'b']").contains("no port"));
        assert!(!fault::<AgentConfig>("advisor = 'https://me:s3cret,x@a:1'").contains("s3cret"));
    }

    /// The examples comment out each setting as `#key = value`, and prose as `# words`.
    fn uncommented(example: &str) -> String {
        let setting =
            |line: &str| line.starts_with('#') && line.len() > 1 && !line.starts_with("# ");
        example.lines().map(|l| format!("{}\n", if setting(l) { &l[1..] } else { l })).collect()
    }

    #[test]
    fn the_examples_load_as_shipped_and_with_every_setting_on() {
        let path = Path::new("example.toml");
        let advisor = include_str!("../examples/advisor.toml");
        assert_eq!(parse::<AdvisorConfig>(path, advisor).unwrap(), AdvisorConfig::default());
        let full: AdvisorConfig = parse(path, &uncommented(advisor)).unwrap();
        assert_eq!((full.prices.len(), full.retention), (3, crate::Retention::default()));

        let agent = include_str!("../examples/agent.toml");
        assert_eq!(parse::<AgentConfig>(path, agent).unwrap(), AgentConfig::default());
        let full: AgentConfig = parse(path, &uncommented(agent)).unwrap();
        assert_eq!(full.spool_max_mib, AgentConfig::default().spool_max_mib);
    }
}
