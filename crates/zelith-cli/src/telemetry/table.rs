//! Lays cells out in aligned columns. `zelith-costs` includes this file too.

use crate::words::width;

/// The spaces after each column.
pub const GAP: usize = 2;

/// A heading, and then a cell for each row.
pub struct Column {
    pub cells: Vec<String>,
    is_text: bool,
}

impl Column {
    pub fn new(heading: &str, is_text: bool, cells: impl Iterator<Item = String>) -> Self {
        Self { cells: [heading.to_owned()].into_iter().chain(cells).collect(), is_text }
    }

    pub fn width(&self) -> usize {
        self.cells.iter().map(|cell| width(cell)).max().unwrap_or(0)
    }

    /// Adds each cell to its line, with words to the left and numbers to the right.
    pub fn append_to(&self, lines: &mut [String]) {
        let wide = self.width();
        for (line, cell) in lines.iter_mut().zip(&self.cells) {
            let padding = " ".repeat(wide - width(cell));
            let (left, right) = if self.is_text { (cell, &padding) } else { (&padding, cell) };
            *line += &format!("{left}{right}{:GAP$}", "");
        }
    }
}

/// The columns of `rows`. Those in `text` hold words, and the rest numbers.
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: &[[String; N]],
    text: &[usize],
) -> Vec<Column> {
    let column = |n: usize| {
        Column::new(headings[n], text.contains(&n), rows.iter().map(|row| row[n].clone()))
    };
    (0..N).map(column).collect()
}

/// The lines of all those [`columns`].
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    text: &[usize],
) -> Vec<String> {
    let rows: Vec<_> = rows.collect();
    let mut lines = vec![String::new(); rows.len() + 1];
    for column in columns(headings, &rows, text) {
        column.append_to(&mut lines);
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

#[test]
fn words_stand_to_the_left_and_numbers_to_the_right() {
    let rows = [["訓練", "7", "a"], ["x", "1234", "longer"]].map(|row| row.map(str::to_owned));
    assert_eq!(
        table(["Job", "PID", "Note"], rows.into_iter(), &[0, 2]),
        ["Job    PID  Note", "訓練     7  a", "x     1234  longer"]
    );
}
