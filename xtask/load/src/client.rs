//! The client's orders. Each is answered with numbers, or with `error: WHY`.
//!
//! | order | does | answers |
//! |---|---|---|
//! | `down N MS`, `up N MS` | moves 1 MiB a step, on N streams | steps, seconds, p99 |
//! | `echo N MS` | a round trip a step | the same |
//! | `connect N MS` | a whole connection a step | the same |
//! | `lookup N MS SERVER ADDRESS` | a query a step, which must give ADDRESS | the same |
//! | `hold N` | keeps just N idle connections | N |
//! | `await NAME` | says `denied`, then tries NAME until it works | that moment, in Unix seconds |

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::route::{PATIENCE, Route};
use crate::timing::{Timing, repeat};
use crate::wire::{BLOCK, MESSAGE, Service, WINDOW, hello};
use crate::{Result, dns};

pub fn obey(name: &str, route: &str) -> Result<()> {
    let mut client = Client { name, route, held: vec![] };
    println!("ready");
    for order in io::stdin().lines() {
        println!("{}", client.carry_out(&order?).unwrap_or_else(|error| format!("error: {error}")));
    }
    Ok(())
}

struct Client<'a> {
    name: &'a str,
    route: &'a str,
    held: Vec<TcpStream>,
}

impl Client<'_> {
    fn carry_out(&mut self, order: &str) -> Result<String> {
        let window = |millis: &str| millis.parse().map(Duration::from_millis);
        Ok(match order.split(' ').collect::<Vec<_>>()[..] {
            ["down", count, millis] => self.download(count.parse()?, window(millis)?)?.to_string(),
            ["up", count, millis] => self.upload(count.parse()?, window(millis)?)?.to_string(),
            ["echo", count, millis] => self.echo(count.parse()?, window(millis)?)?.to_string(),
            ["connect", count, millis] => self.connect(count.parse()?, window(millis)?)?.to_string(),
            ["lookup", count, millis, server, address] => {
                self.look_up(count.parse()?, window(millis)?, server, address.parse()?)?.to_string()
            }
            ["hold", count] => {
                self.held = self.open(count.parse()?, Service::Hold)?;
                self.held.len().to_string()
            }
            ["await", name] => self.await_rule(name)?.as_secs_f64().to_string(),
            _ => return Err(format!("{order:?} is no order").into()),
        })
    }

    fn open(&self, count: usize, service: Service) -> Result<Vec<TcpStream>> {
        let (route, hello) = (Route::new(self.name, self.route)?, hello(self.name, service));
        (0..count).map(|_| route.open(&hello)).collect()
    }

    fn download(&self, count: usize, window: Duration) -> Result<Timing> {
        let (route, hello) = (Route::new(self.name, self.route)?, hello(self.name, Service::Send));
        // A stream opens in its first step, so that no buffer fills before the clock starts.
        let step = |(stream, block): &mut (Option<TcpStream>, Vec<u8>)| {
            let stream = match stream {
                Some(stream) => stream,
                None => stream.insert(route.open(&hello)?),
            };
            Ok((0..WINDOW / BLOCK).try_for_each(|_| stream.read_exact(block))?)
        };
        repeat((0..count).map(|_| (None, vec![0; BLOCK])).collect(), window, step, nothing_left)
    }

    fn upload(&self, count: usize, window: Duration) -> Result<Timing> {
        let (streams, block) = (self.open(count, Service::Receive)?, vec![0x17; BLOCK]);
        streams.iter().try_for_each(|stream| stream.set_write_timeout(Some(PATIENCE)))?;
        let step =
            |stream: &mut TcpStream| Ok((0..WINDOW / BLOCK).try_for_each(|_| stream.write_all(&block))?);
        repeat(streams, window, step, |stream, steps| Ok(stream.read_exact(&mut vec![0; steps])?))
    }

    fn echo(&self, count: usize, window: Duration) -> Result<Timing> {
        let step = |stream: &mut TcpStream| {
            let mut message = [0x17; MESSAGE];
            stream.write_all(&message)?;
            Ok(stream.read_exact(&mut message)?)
        };
        repeat(self.open(count, Service::Echo)?, window, step, nothing_left)
    }

    fn connect(&self, count: usize, window: Duration) -> Result<Timing> {
        let (route, hello) = (Route::new(self.name, self.route)?, hello(self.name, Service::Close));
        // The server closes first, so that TIME_WAIT uses up no port on a side that dials.
        let step = |(): &mut ()| match route.open(&hello)?.read(&mut [0])? {
            0 => Ok(()),
            _ => Err("bytes came after the reply".into()),
        };
        repeat(vec![(); count], window, step, nothing_left)
    }

    fn look_up(&self, count: usize, window: Duration, server: &str, address: Ipv4Addr) -> Result<Timing> {
        let asker = |_| {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.connect(server)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok((socket, dns::query(self.name)))
        };
        let step = |(socket, query): &mut (UdpSocket, Vec<u8>)| {
            query[1] = query[1].wrapping_add(1);
            socket.send(query)?;
            let mut reply = [0; 512];
            let length = socket.recv(&mut reply)?;
            dns::is_answer(&reply[..length], query, address)
                .then_some(())
                .ok_or_else(|| "a wrong answer".into())
        };
        repeat((0..count).map(asker).collect::<Result<_>>()?, window, step, nothing_left)
    }

    fn await_rule(&self, name: &str) -> Result<Duration> {
        let (route, hello) = (Route::new(name, self.route)?, hello(name, Service::Close));
        if route.open(&hello).is_ok() {
            return Err(format!("{name} is allowed already").into());
        }
        println!("denied");
        let start = Instant::now();
        while let Err(error) = route.open(&hello) {
            if start.elapsed() > 5 * PATIENCE {
                return Err(format!("{name} still fails: {error}").into());
            }
            std::thread::sleep((start.elapsed() / 100).max(Duration::from_millis(1)));
        }
        Ok(UNIX_EPOCH.elapsed()?)
    }
}

fn nothing_left<W>(_: &mut W, _: usize) -> Result<()> {
    Ok(())
}
