//! The far end. Its threads wait in `accept`, so a new connection costs no new thread.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use crate::wire::{BLOCK, HELLO, MESSAGE, PORT, Service, WINDOW};
use crate::{Result, bodies, dns};

const THREADS: usize = 64;

pub fn serve(address: Ipv4Addr) -> Result<()> {
    // The address itself may be given to this machine later.
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))?;
    let names = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53))?;
    let web = TcpListener::bind((Ipv4Addr::UNSPECIFIED, bodies::PORT))?;
    thread::spawn(move || bodies::serve(&web));
    for _ in 0..THREADS {
        let listener = listener.try_clone()?;
        thread::spawn(move || {
            let mut block = vec![0x17; BLOCK];
            for stream in listener.incoming().flatten() {
                // Clients end their streams by leaving, and report any other failure themselves.
                let _ = answer(stream, &mut block);
            }
        });
    }
    println!("ready");
    dns::serve(&names, address)
}

fn answer(mut stream: TcpStream, block: &mut [u8]) -> io::Result<()> {
    let mut hello = [0; HELLO];
    stream.read_exact(&mut hello)?;
    let service = Service::of(&hello).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&block[..MESSAGE])?;
    match service {
        Service::Close => Ok(()),
        Service::Hold => thread::Builder::new().spawn(move || stream.read(&mut [0])).map(drop),
        Service::Send => loop {
            stream.write_all(block)?;
        },
        Service::Receive => {
            stream.set_nodelay(true)?;
            loop {
                (0..WINDOW / BLOCK).try_for_each(|_| stream.read_exact(block))?;
                stream.write_all(&[0x17])?;
            }
        }
        Service::Echo => {
            stream.set_nodelay(true)?;
            loop {
                stream.read_exact(&mut block[..MESSAGE])?;
                stream.write_all(&block[..MESSAGE])?;
            }
        }
    }
}
