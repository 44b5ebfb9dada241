//! Tidies the lines of a `.env` file.

/// How a line is written.
#[derive(Default)]
pub struct Options {
    pub export: bool,
}

/// A value without the quotes around it.
pub fn unquote(value: &str) -> String {
    let end = if value.starts_with('"') { value[1..].find('"').unwrap() + 1 } else { value.len() };
    value[..end].trim_start_matches('"').to_string()
}

/// One line as `KEY=value`. Comments and blank lines are only trimmed.
pub fn tidy(line: &str, options: &Options) -> String {
    let line = line.trim();
    let (key, value) = match line.split_once('=') {
        Some(pair) if !line.starts_with('#') => pair,
        _ => return line.to_string(),
    };
    let mut value = value.trim().to_string();
    value = unquote(&value);
    let prefix = if options.export { "export " } else { "" };
    format!("{}{}={}", prefix, key.trim().to_uppercase(), value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_upper_case() {
        assert_eq!(tidy(" port = 80", &Options::default()), "PORT=80");
    }

    #[test]
    fn comments_stay() {
        assert_eq!(tidy("# a=b ", &Options::default()), "# a=b");
    }
}
