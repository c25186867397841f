//! A border with a title, and what fits inside it.

use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};

use crate::words::{fit, wrap};

/// The columns inside a panel's border.
pub fn room(panel: Rect) -> usize {
    panel.width.saturating_sub(2).into()
}

/// The columns that `share` fills of a bar of `length`.
pub fn filled_part(share: f64, length: usize) -> usize {
    ((share * length as f64).round() as usize).min(length)
}

pub fn panel<'a>(title: &str, area: Rect) -> Block<'a> {
    let title = Span::from(fit(title, room(area))).reset().bold();
    Block::bordered().border_style(Color::DarkGray).title(title)
}

/// Paragraphs wrapped to the inside of a panel, with a mark where they are longer than it.
pub fn prose<'a>(paragraphs: &[String], panel: Rect) -> Paragraph<'a> {
    let (room, rows) = (room(panel), usize::from(panel.height.saturating_sub(2)));
    let mut lines: Vec<_> = paragraphs.iter().flat_map(|text| wrap(text, room)).collect();
    if lines.len() > rows && rows > 0 {
        lines[rows - 1] += " …";
    }
    Paragraph::new(lines.iter().map(|line| Line::from(fit(line, room))).collect::<Vec<_>>())
}
