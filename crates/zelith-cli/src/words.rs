//! Fits text to a width without cutting a word.

use ratatui::text::Span;

const MORE: &str = "…";

/// The columns that `text` takes on a terminal.
pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// As many whole `items` as fit in `room` columns, and a mark if that is not all of them.
pub fn fit_items(items: &[impl AsRef<str>], separator: &str, room: usize) -> String {
    let (mut shown, mut used, mut end_with_mark) = (String::new(), 0, 0);
    for (position, item) in items.iter().enumerate() {
        for part in [if position == 0 { "" } else { separator }, item.as_ref()] {
            shown += part;
            used += width(part);
        }
        if used > room {
            let mark = if room == 0 { "" } else { MORE };
            return format!("{}{mark}", shown[..end_with_mark].trim_end());
        }
        if used < room {
            end_with_mark = shown.len();
        }
    }
    shown
}

/// As many whole words of `text` as fit in `room` columns.
pub fn fit(text: &str, room: usize) -> String {
    fit_items(&text.split(' ').collect::<Vec<_>>(), " ", room)
}

/// `items` in lines of `room` columns. A longer item has a line to itself.
pub fn wrap_items(
    items: impl IntoIterator<Item = impl AsRef<str>>,
    separator: &str,
    room: usize,
) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        let item = item.as_ref();
        match lines.last_mut() {
            Some(line) if width(line) + width(separator) + width(item) <= room => {
                line.extend([separator, item]);
            }
            _ => lines.push(item.to_owned()),
        }
    }
    lines
}

/// The words of `text` in lines of `room` columns.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    wrap_items(text.split_whitespace(), " ", room)
}

#[test]
fn words_are_kept_whole_at_every_width() {
    let text = "python 訓練.py --epochs 3";
    let fitted = [0, 6, 7, 14, 15, 24, 25].map(|room| fit(text, room));
    let (one, two, three) = ("python…", "python 訓練.py…", "python 訓練.py --epochs…");
    assert_eq!(fitted, ["", "…", one, one, two, three, text]);
    assert_eq!(wrap(text, 10), ["python", "訓練.py", "--epochs 3"]);
    assert_eq!(wrap_items(["ab", "cd", "e", "fghijkl"], ", ", 6), ["ab, cd", "e", "fghijkl"]);
}
