//! A table's `WITH` clause. An option that nothing asks for is a mistake.

use crate::mistake::{At, Mistake, Result};
use crate::syntax::statements::Setting;

pub(super) struct Options {
    left: Vec<Setting>,
    known: Vec<String>,
}

impl Options {
    pub fn new(settings: Vec<Setting>) -> Result<Self> {
        match settings
            .iter()
            .enumerate()
            .find(|(at, it)| settings[..*at].iter().any(|earlier| earlier.key == it.key))
        {
            Some((_, twice)) => {
                Err(Mistake::new(format!("the option {} is given twice", twice.key))
                    .at(twice.key_place))
            }
            None => Ok(Self { left: settings, known: Vec::new() }),
        }
    }

    fn missing(key: &str, example: &str) -> Mistake {
        Mistake::new(format!("the table needs the option '{key}' = '{example}'"))
    }

    pub fn get<T>(&mut self, key: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.known.push(key.to_owned());
        let setting = self.left.extract_if(.., |it| it.key == key).next();
        setting.map(|it| read(&it.value).at(it.value_place)).transpose()
    }

    pub fn need<T>(
        &mut self,
        key: &str,
        example: &str,
        read: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| {
            let near =
                self.left.iter().find(|it| crate::mistake::nearest(&it.key, &[key]).is_some());
            near.map_or(Self::missing(key, example), |it| {
                Mistake::unknown("option", &it.key, [key]).at(it.key_place)
            })
        })
    }

    pub fn has(&self, key: &str) -> bool {
        self.left.iter().any(|it| it.key == key)
    }

    pub fn starting_with(&self, prefix: &str) -> Vec<String> {
        self.left.iter().map(|it| it.key.clone()).filter(|key| key.starts_with(prefix)).collect()
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.get(key, |text| Ok(text.to_owned())).ok().flatten()
    }

    pub fn choice(&mut self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        self.get(key, |text| choose(key, text, choices))
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        Ok(self.choice(key, &["true", "false"])?.map(|it| it == "true"))
    }

    pub fn number<T: std::str::FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        self.get(key, |text| {
            text.parse()
                .map_err(|_| Mistake::new(format!("{key} takes a number that is not negative")))
        })
    }

    pub fn finish(self) -> Result<()> {
        let Some(Setting { key, key_place, .. }) = self.left.first() else { return Ok(()) };
        let instead = match key.split_once('.').map_or("", |(_, rest)| rest) {
            rest if rest.ends_with("ignore-parse-errors") => {
                "pass --dead-letters DIR, which keeps the bad records"
            }
            "monitor-interval" => "pass --follow",
            "topic-partition-discovery.interval" => "new partitions are found within a second",
            "startup.specific-offsets" => "run the job once, and then use `leister state seek`",
            "ignore-first-line" => {
                "a header is recognised by its names, or give 'csv.header' = 'true'"
            }
            rest if rest.starts_with("rolling-policy") => "pass --roll-interval",
            _ => {
                return Err(Mistake::unknown("option", key, self.known.iter().map(String::as_str))
                    .at(*key_place));
            }
        };
        Err(Mistake::new(format!("the option {key} is not supported; {instead}")).at(*key_place))
    }
}

pub(super) fn choose(what: &str, text: &str, choices: &[&'static str]) -> Result<&'static str> {
    let found = choices.iter().copied().find(|it| it.eq_ignore_ascii_case(text));
    found.ok_or_else(|| Mistake::unknown(what, text, choices.iter().copied()))
}
