//! An object in a request, read so that each complaint names its field. Null counts as absent, and
//! a field that nobody asks for is ignored.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;
use zelith_files::whole_number;

use super::{ApiError, ApiResult};

pub struct Fields<'a> {
    pub json: &'a Value,
    /// Such as `messages[2].`
    prefix: String,
}

impl<'a> Fields<'a> {
    pub fn of_body(json: &'a Value) -> ApiResult<Self> {
        if !json.is_object() {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        Ok(Self { json, prefix: String::new() })
    }

    pub fn value(&self, name: &str) -> Option<&'a Value> {
        self.json.get(name).filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> ApiResult<Option<&'a str>> {
        self.read(name, "a string", Value::as_str)
    }

    pub fn required_text(&self, name: &str) -> ApiResult<&'a str> {
        self.text(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn flag(&self, name: &str) -> ApiResult<Option<bool>> {
        self.read(name, "true or false", Value::as_bool)
    }

    pub fn number(&self, name: &str, range: RangeInclusive<f64>) -> ApiResult<Option<f32>> {
        let wanted = format_args!("a number from {} to {}", range.start(), range.end());
        self.read(name, wanted, |it| {
            it.as_f64().filter(|it| range.contains(it)).map(|it| it as f32)
        })
    }

    pub fn count(&self, name: &str, range: RangeInclusive<usize>) -> ApiResult<Option<usize>> {
        let wanted = match *range.end() {
            usize::MAX => format!("a whole number, {} or more", range.start()),
            most => format!("a whole number from {} to {most}", range.start()),
        };
        self.read(name, wanted, |value| {
            usize::try_from(whole_number(value)?).ok().filter(|it| range.contains(it))
        })
    }

    pub fn object(&self, name: &str) -> ApiResult<Option<Self>> {
        let nested = |json: &'a Value| Self { json, prefix: format!("{}{name}.", self.prefix) };
        self.read(name, "an object", |it| it.is_object().then(|| nested(it)))
    }

    pub fn required_object(&self, name: &str) -> ApiResult<Self> {
        self.object(name)?.ok_or_else(|| self.missing(name))
    }

    /// The objects in a list, which may be absent.
    pub fn objects(&self, name: &str) -> ApiResult<Vec<Self>> {
        let all = |it: &'a Value| it.as_array().filter(|items| items.iter().all(Value::is_object));
        let items = self.read(name, "a list of objects", all)?.into_iter().flatten().enumerate();
        Ok(items
            .map(|(at, json)| Self { json, prefix: format!("{}{name}[{at}].", self.prefix) })
            .collect())
    }

    /// What `read` makes of a value, which must be what `wanted` describes.
    pub fn read<T>(
        &self,
        name: &str,
        wanted: impl Display,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> ApiResult<Option<T>> {
        let wrong = || self.error(name, format_args!("must be {wanted}"));
        self.value(name).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// Refuses a field that we know and cannot honour, unless its value asks for nothing.
    pub fn refuse_unless(
        &self,
        name: &str,
        is_harmless: impl Fn(&Value) -> bool,
        advice: &str,
    ) -> ApiResult<()> {
        match self.value(name) {
            Some(value) if !is_harmless(value) => Err(self.unsupported(name, advice)),
            _ => Ok(()),
        }
    }

    pub fn unsupported(&self, name: &str, advice: &str) -> ApiError {
        ApiError::unsupported(&format!("{}{name}", self.prefix), advice)
    }

    pub fn missing(&self, name: &str) -> ApiError {
        self.error(name, "is missing").code("missing_required_parameter")
    }

    pub fn error(&self, name: &str, problem: impl Display) -> ApiError {
        ApiError::field(&format!("{}{name}", self.prefix), problem)
    }
}
