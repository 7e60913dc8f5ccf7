//! Text for users that can name an option, which each interface spells in its own way.

use std::fmt::{self, Write};

/// An option that would resolve an error or a warning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OptionHint {
    /// Its name in snake case, as in `skip_rows`.
    pub name: &'static str,
    /// The value to give it, if the message suggests one.
    pub value: Option<String>,
}

/// Text with options in it.
///
/// ```
/// use h5table_base::Message;
///
/// let message = Message::new("set ").with_option_value("skip_rows", 2).with_text(" to skip it");
/// assert_eq!(message.to_string(), "set skip_rows=2 to skip it");
/// assert_eq!(message.render(|option| option.name.to_uppercase()), "set SKIP_ROWS to skip it");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    text: String,
    /// Each with its byte offset in `text`.
    options: Vec<(usize, OptionHint)>,
}

impl Message {
    /// A message without options.
    pub fn new(text: impl fmt::Display) -> Self {
        Self { text: text.to_string(), options: Vec::new() }
    }

    /// Appends text.
    pub fn with_text(mut self, text: impl fmt::Display) -> Self {
        write!(self.text, "{text}").expect("a string accepts every write");
        self
    }

    /// Appends the name of an option.
    pub fn with_option(mut self, name: &'static str) -> Self {
        self.options.push((self.text.len(), OptionHint { name, value: None }));
        self
    }

    /// Appends an option with a suggested value.
    pub fn with_option_value(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.options.push((self.text.len(), OptionHint { name, value: Some(value.to_string()) }));
        self
    }

    /// Appends another message, with its options.
    pub fn with_message(mut self, other: &Self) -> Self {
        let shift =
            |(offset, option): &(usize, OptionHint)| (self.text.len() + offset, option.clone());
        let options: Vec<_> = other.options.iter().map(shift).collect();
        self.options.extend(options);
        self.with_text(&other.text)
    }

    /// The options that it names, in order.
    pub fn options(&self) -> impl Iterator<Item = &OptionHint> {
        self.options.iter().map(|(_, option)| option)
    }

    /// The text, with each option as `format_option` spells it.
    pub fn render(&self, format_option: impl Fn(&OptionHint) -> String) -> String {
        let mut text = self.text.clone();
        for (offset, option) in self.options.iter().rev() {
            text.insert_str(*offset, &format_option(option));
        }
        text
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(|OptionHint { name, value }| match value {
            Some(value) => format!("{name}={value}"),
            None => format!("`{name}`"),
        }))
    }
}
