//! `zelith serve`: Prometheus metrics over HTTP. With models, zelith-server takes the connections.

mod exposition;
mod http;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use zelith_error::lock;

use super::sources::{NO_GPU, Sampler, Sources};
use crate::console;
use crate::serving::Models;

/// Scrapes closer together than this share a sample: a rate over less is mostly noise.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(group = Models::options_that_need_one())]
pub struct Serve {
    #[command(flatten)]
    pub(super) sources: Sources,
    /// The address to listen on. Anyone who can reach it sees process names; a bare port means loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9836", value_parser = parse_address)]
    listen: SocketAddr,
    /// Leave out the series for each process
    #[arg(long)]
    no_processes: bool,
    #[command(flatten)]
    models: Models,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let loopback = port.parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    loopback
        .or_else(|_| text.parse())
        .map_err(|_| "give a port, or an IP address and a port such as 0.0.0.0:9836")
}

/// Samples only when asked, so that a card nobody is watching can fall asleep.
struct Scraper {
    sampler: Sampler,
    with_processes: bool,
    last: (Instant, Arc<str>),
}

impl Scraper {
    fn page(&mut self) -> Arc<str> {
        if self.last.0.elapsed() >= SHORTEST_INTERVAL {
            let page = exposition::page(&self.sampler.sample(), self.with_processes);
            self.last = (Instant::now(), page.into());
        }
        self.last.1.clone()
    }
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let server = self.models.server(self.listen)?;
        let mut sampler = self.sources.open()?;
        if server.is_some() {
            // Its own load is then what there is to watch.
            sampler.own_pid = None;
        }
        let listener = TcpListener::bind(self.listen).with_context(|| {
            format!("cannot listen on {} (--listen takes another address)", self.listen)
        })?;
        let (with_processes, first) = (!self.no_processes, sampler.sample());
        let absent = (first.devices.is_empty() && server.is_none()).then_some(NO_GPU);
        for note in first.notes.iter().map(String::as_str).chain(absent) {
            tracing::warn!("{note}");
        }
        let last = (Instant::now(), exposition::page(&first, with_processes).into());
        let scraper = Mutex::new(Scraper { sampler, with_processes, last });
        let page = move || lock(&scraper).page();
        if let Some(server) = server {
            return self.models.run(server.metrics(move || page().to_string()), listener);
        }
        console::line(format_args!("serving http://{}/metrics", listener.local_addr()?));
        http::serve(&listener, &page)
    }
}
