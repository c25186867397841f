//! The examples do what they say.
#![allow(dead_code, reason = "their `main` only reads arguments")]

#[path = "../../examples/chat_service.rs"]
mod chat_service;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use zelith::Device;

#[test]
fn the_chat_service_answers_two_clients_at_once_and_then_a_third() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, model) = (listener.local_addr().unwrap(), zelith_rigs::smollm2());
    thread::spawn(move || chat_service::serve(&model, &Device::cpu(), &listener).unwrap());
    let capitals = [("France", "Paris"), ("Italy", "Rome"), ("Japan", "Tokyo")];
    let clients = capitals.map(|(country, _)| {
        let mut client = TcpStream::connect(address).unwrap();
        writeln!(client, "What is the capital of {country}?").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        client
    });
    for (mut client, (_, own)) in clients.into_iter().zip(capitals) {
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        for (_, capital) in capitals {
            assert_eq!(answer.contains(capital), capital == own, "{answer}");
        }
    }
}
