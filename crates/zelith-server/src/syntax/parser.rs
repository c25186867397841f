//! Takes an answer apart as it comes: reasoning, content and calls.
//!
//! Text that may be the start of a marker is held back. Calls are held until the answer ends, so a
//! client gets each one whole, and what only looked like a call is still given as content.

use std::sync::Arc;

use zelith_llm::start_of_partial_marker;

use super::{Call, Opening, Style, Syntax, Tool, calls};

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Reasoning(String),
    Content(String),
    Call(Call),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Reasoning may still open.
    Start,
    /// In Harmony, what comes before a message and says what kind it is.
    Header,
    Reasoning,
    Content,
    Calls,
}

pub struct Parser {
    syntax: Arc<Syntax>,
    tools: Arc<[Tool]>,
    state: State,
    /// The markers that end this state, each with the state that follows.
    exits: Vec<(String, State)>,
    held: String,
    /// Whether this state has given no text yet.
    is_fresh: bool,
    /// White space around the markers of reasoning is dropped, but a plain answer keeps its indent.
    has_reasoned: bool,
}

impl Parser {
    /// With no `tools`, nothing is a call.
    pub fn new(syntax: Arc<Syntax>, tools: Arc<[Tool]>, opening: Opening) -> Self {
        let state = match opening {
            _ if syntax.style == Style::Harmony => State::Header,
            Opening::MayReason => State::Start,
            Opening::Reasoning => State::Reasoning,
            Opening::Answering => State::Content,
        };
        let (exits, held) = (Vec::new(), String::new());
        let mut parser =
            Self { syntax, tools, state, exits, held, is_fresh: true, has_reasoned: false };
        parser.enter(state);
        parser
    }

    pub fn is_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    /// `text` is [spelled](super::Vocabulary::spell).
    pub fn push(&mut self, text: &str, parts: &mut Vec<Part>) {
        self.held += text;
        loop {
            let next = match self.state {
                State::Start => self.read_start(),
                State::Header => self.read_header(),
                State::Reasoning | State::Content => self.read_text(parts),
                State::Calls => None,
            };
            match next {
                Some(state) => self.enter(state),
                None => return,
            }
        }
    }

    /// Gives all that was held back.
    pub fn finish(&mut self, parts: &mut Vec<Part>) {
        let held = std::mem::take(&mut self.held);
        match self.state {
            State::Header => {}
            State::Calls => {
                let (calls, rest) = calls::parse(&self.syntax, &self.tools, &held);
                let rest = if calls.is_empty() { &held } else { rest.trim() };
                parts.extend(calls.into_iter().map(Part::Call));
                self.give(rest, parts);
            }
            _ => self.give(&held, parts),
        }
    }

    fn enter(&mut self, state: State) {
        let (syntax, style) = (&self.syntax, self.syntax.style);
        let exit = |marker, state| (syntax.vocabulary.spell(marker), state);
        self.exits = match (state, &syntax.thought) {
            (State::Reasoning | State::Content, _) if style == Style::Harmony => {
                vec![exit("<|end|>", State::Header)]
            }
            (State::Reasoning, Some([_, close])) => vec![(close.clone(), State::Content)],
            (State::Content, _) if !self.tools.is_empty() => {
                syntax.call_openers().into_iter().map(|it| (it, State::Calls)).collect()
            }
            _ => Vec::new(),
        };
        if state == State::Content && style == Style::Granite && self.has_reasoned {
            self.exits.extend(["<response>", "</response>"].map(|it| exit(it, State::Content)));
        }
        self.has_reasoned |= state == State::Reasoning;
        self.is_fresh |= state != State::Calls;
        self.state = state;
    }

    fn read_start(&mut self) -> Option<State> {
        let Some([open, _]) = &self.syntax.thought else { return Some(State::Content) };
        let text = self.held.trim_start();
        if let Some(rest) = text.strip_prefix(open) {
            self.held = rest.to_owned();
            return Some(State::Reasoning);
        }
        (!open.starts_with(text)).then_some(State::Content)
    }

    fn read_header(&mut self) -> Option<State> {
        let (header, message) =
            self.held.split_once(&self.syntax.vocabulary.spell("<|message|>"))?;
        if header.contains(calls::RECIPIENT) && !self.tools.is_empty() {
            return Some(State::Calls);
        }
        let state = if header.contains("analysis") { State::Reasoning } else { State::Content };
        self.held = message.to_owned();
        Some(state)
    }

    fn read_text(&mut self, parts: &mut Vec<Part>) -> Option<State> {
        let may_be_bare_call = self.syntax.style == Style::Llama && self.state == State::Content;
        if may_be_bare_call
            && self.is_fresh
            && !self.tools.is_empty()
            && self.held.trim_start().starts_with('{')
        {
            return Some(State::Calls);
        }
        let found = self.exits.iter().filter_map(|(marker, next)| {
            self.held.find(marker).map(|start| (start, start + marker.len(), *next))
        });
        let found = found.min_by_key(|it| it.0);
        let certain = match found {
            _ if self.exits.is_empty() => self.held.len(),
            Some((start, ..)) => self.held[..start].trim_end().len(),
            None => {
                let markers = self.exits.iter().map(|it| &it.0);
                self.held[..start_of_partial_marker(&self.held, markers)].trim_end().len()
            }
        };
        let text: String = self.held.drain(..certain).collect();
        self.give(&text, parts);
        let (_, end, next) = found?;
        if next != State::Calls {
            self.held.drain(..end - certain);
        }
        Some(next)
    }

    fn give(&mut self, text: &str, parts: &mut Vec<Part>) {
        let text = self.syntax.vocabulary.without_signs(text);
        let text =
            if self.is_fresh && self.has_reasoned { text.trim_start().to_owned() } else { text };
        if !text.is_empty() {
            self.is_fresh = false;
            parts.push(if self.is_reasoning() {
                Part::Reasoning(text)
            } else {
                Part::Content(text)
            });
        }
    }
}
