//! `zelith top`: a live view, or a recording played back.

mod details;
mod graphs;
mod panel;
mod recording;
mod state;
mod tables;
mod view;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{execute, terminal};
use ratatui::{Terminal, backend::CrosstermBackend};
use zelith_telemetry::Snapshot;

use self::recording::{Recorder, Replay};
use self::state::State;
use super::sources::{NO_GPU, Sampler, Sources, parse_interval};
use crate::{console, in_use};

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(250);
/// A replay does not sit through a longer gap than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub(super) sources: Sources,
    /// Seconds between samples [default: 1, or the pace of the recording]
    #[arg(short = 'd', long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// Show only processes whose id, name or command line holds this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Also write each sample to a new file. Without a terminal, only record
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Play a recording back
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record", "root", "sysman", "wake"])]
    pub(super) replay: Option<PathBuf>,
}

/// Where snapshots come from.
enum Feed {
    Live { sampler: Box<Sampler>, recorder: Option<Recorder> },
    Replay { replay: Replay, upcoming: Option<Snapshot> },
}

impl Feed {
    /// The next snapshot and how long it lasts, or `None` at the end of a recording.
    fn next(&mut self) -> Result<Option<(Snapshot, Duration)>> {
        match self {
            Self::Live { sampler, recorder } => {
                let snapshot = sampler.sample();
                recorder.iter_mut().try_for_each(|recorder| recorder.append(&snapshot))?;
                Ok(Some((snapshot, Duration::from_secs(1))))
            }
            Self::Replay { replay, upcoming } => {
                let Some(snapshot) = std::mem::replace(upcoming, replay.next()?) else {
                    return Ok(None);
                };
                let gap = upcoming
                    .as_ref()
                    .map_or(0, |next| next.unix_time_ms.saturating_sub(snapshot.unix_time_ms));
                Ok(Some((snapshot, Duration::from_millis(gap).min(LONGEST_PAUSE))))
            }
        }
    }

    fn status(&self) -> String {
        match self {
            Self::Live { recorder: None, .. } => String::new(),
            Self::Live { .. } => "recording".into(),
            Self::Replay { upcoming: Some(_), .. } => "replay".into(),
            Self::Replay { replay: Replay { skipped: 0, .. }, .. } => "end of recording".into(),
            Self::Replay { replay, .. } => {
                format!("end of recording; cut off or damaged lines: {}", replay.skipped)
            }
        }
    }
}

/// The terminal in raw mode on its second screen, put back however the view ends.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), terminal::EnterAlternateScreen).map(|()| screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

impl Top {
    fn feed(&self, on_screen: bool) -> Result<Feed> {
        let needs_terminal = "top needs a terminal: for text, use `zelith smi --loop`";
        if let Some(path) = &self.replay {
            in_use::reads(path)?;
            let mut replay = Replay::open(path)?;
            let first = replay
                .next()?
                .with_context(|| format!("{} holds no whole sample", path.display()))?;
            ensure!(on_screen, needs_terminal);
            return Ok(Feed::Replay { replay, upcoming: Some(first) });
        }
        ensure!(on_screen || self.record.is_some(), needs_terminal);
        let mut sampler = Box::new(self.sources.open()?);
        ensure!(!sampler.sample().devices.is_empty(), NO_GPU);
        // So that the first picture has rates.
        std::thread::sleep(POLL);
        Ok(Feed::Live {
            sampler,
            recorder: self.record.as_deref().map(Recorder::create).transpose()?,
        })
    }

    pub fn run(self) -> Result<()> {
        let on_screen = io::stdout().is_terminal();
        let mut feed = self.feed(on_screen)?;
        if on_screen {
            return self.show(&mut feed);
        }
        console::line("recording until interrupted");
        while let Some((_, lasts)) = feed.next()? {
            std::thread::sleep(self.interval.unwrap_or(lasts));
        }
        Ok(())
    }

    fn show(&self, feed: &mut Feed) -> Result<()> {
        let stop = Arc::new(AtomicBool::new(false));
        for &signal in signal_hook::consts::TERM_SIGNALS {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        let _screen = Screen::enter()?;
        let mut terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        let mut state = State::new(self.filter.clone().unwrap_or_default());
        let mut due = Some(Instant::now());
        let mut changed = true;
        while !stop.load(Ordering::Relaxed) {
            // A pause holds a replay, but only the picture of a live view: recording goes on.
            let held = state.paused && matches!(feed, Feed::Replay { .. });
            if !held && due.take_if(|due| *due <= Instant::now()).is_some() {
                if let Some((snapshot, lasts)) = feed.next()? {
                    due = Some(Instant::now() + self.interval.unwrap_or(lasts));
                    state.push(snapshot);
                }
                changed = true;
            }
            if std::mem::take(&mut changed) {
                terminal.draw(|frame| view::draw(frame, &mut state, &feed.status()))?;
            }
            let wait = due
                .filter(|_| !held)
                .map_or(POLL, |due| due.saturating_duration_since(Instant::now()));
            if event::poll(wait.min(POLL))? {
                changed = true;
                if let Event::Key(key) = event::read()?
                    && key.kind != KeyEventKind::Release
                {
                    match key.code {
                        KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                        code if state.is_typing => state.type_filter(code),
                        KeyCode::Esc if !state.filter.is_empty() => state.filter.clear(),
                        KeyCode::Char('q') | KeyCode::Esc => break,
                        code => state.press(code),
                    }
                }
            }
        }
        Ok(())
    }
}
