//! Cached answers, beside dnsmasq. One query is in flight for each client.

use anyhow::Result;

use super::Bench;
use super::client::{Client, counted, pace_rows};
use super::peers::{Path, listening};
use super::rounds::{attempt, interleave};
use super::table::Table;
use super::world::{SERVER, World};

const DNSMASQ_PORT: u16 = 5353;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let dnsmasq = attempt(|| {
        let command = world.command(&format!(
            "dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file= --user=nobody --group=nobody
             --log-facility=- --bind-interfaces --listen-address=127.0.0.1 --port={DNSMASQ_PORT}
             --no-resolv --server={SERVER} --cache-size=10000"
        ));
        let server = listening(&world, command, DNSMASQ_PORT)?;
        let client = Client::start(world.command(&Client::line("direct")), Some(server));
        Ok((client, format!("127.0.0.1:{DNSMASQ_PORT}")))
    });
    let asking = |path: Path| path.open(bench, &world).map(|client| (client, format!("{SERVER}:53")));
    let mut clients = [asking(Path::OpenShell), asking(Path::Direct), dnsmasq];
    let mut table = Table::with_baseline("Cached DNS answers", &["OpenShell", "direct", "dnsmasq"]);
    for count in [1, 16] {
        let paces = interleave(bench.rounds(), &mut clients, |(client, resolver)| {
            client.order::<3>(&format!("lookup 1 0 {resolver} {SERVER}"))?;
            client.pace(&format!("lookup {count} {} {resolver} {SERVER}", bench.window().as_millis()))
        });
        pace_rows(&mut table, &counted(count, "client"), &paces);
    }
    Ok(vec![table])
}
