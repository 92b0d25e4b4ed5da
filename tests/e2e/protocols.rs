//! Mail, SSH and databases: by host name, with no flag on the rule, whoever speaks first.

use std::io::Write;

use lab::USER_ID;

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn smtp_greets_first_and_upgrades_to_tls() {
    let lab = lab(&["smtp.example.com:587"]);
    let script = "
        import smtplib
        with smtplib.SMTP('smtp.example.com', 587) as smtp:
            smtp.starttls(context=tls_context())
            smtp.sendmail('a@example.com', 'b@example.com', 'Subject: delivered')
        refused(lambda: read_until(connect('relay.example.com', 587), b'220'))";
    lab.python(script).ok();
    assert!(lab.internet.mail().contains(&"Subject: delivered".into()));
    lab.denied("relay.example.com", 587);
    assert_eq!(lab.internet.contacts().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn imaps_signs_in() {
    let lab = lab(&["imap.example.com:993"]);
    let script = "
        from imaplib import IMAP4_SSL
        print(IMAP4_SSL('imap.example.com', ssl_context=tls_context()).login('me', 'password')[0])
        refused(lambda: IMAP4_SSL('other.example.com', ssl_context=tls_context()))";
    assert_eq!(lab.python(script).ok(), "OK");
    assert!(lab.internet.mail().iter().any(|line| line.contains("LOGIN me")));
    lab.denied("other.example.com", 993);
    assert_eq!(lab.internet.contacts().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ssh_runs_a_remote_command() {
    let lab = lab(&["git.example.com:22"]);
    lab.command("ssh-keygen -q -t ed25519 -f key -N").arg("").ok();
    lab.write(lab.home.join(".ssh/authorized_keys"), std::fs::read(lab.work.join("key.pub")).unwrap());
    let far = &lab.internet.machine;
    far.command("dropbearkey -t ed25519 -f host-key").ok();
    let _server = far.command("dropbear -F -E -s -p 22 -r").arg(lab.root().join("host-key")).spawn();
    far.wait_for_port(22);

    let ssh = "ssh -F none -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=known";
    assert_eq!(lab.run(&format!("{ssh} root@git.example.com echo signed in")).ok(), "signed in");
    lab.run(&format!("{ssh} root@other.example.com true")).fails();
    assert_eq!(lab.allowed("git.example.com", 22)["protocol"], "tcp");
    lab.denied("other.example.com", 22);
    assert_eq!(lab.internet.contacts().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn mariadb_answers_a_query() {
    let lab = lab(&["db.example.com:3306"]);
    let (far, data) = (&lab.internet.machine, lab.root().join("data"));
    lab.make_folder(&data);
    let server = "mariadbd --no-defaults --user=root --skip-grant-tables --skip-name-resolve --innodb=OFF \
        --default-storage-engine=MyISAM --socket=/run/mariadb.sock --datadir";
    let _server = far.command(server).arg(data).spawn();
    far.wait_for_port(3306);

    let query = |host: &str| lab.run(&format!("mariadb --no-defaults -N -h {host} -e")).arg("select 6 * 7");
    assert_eq!(query("db.example.com").ok(), "42");
    query("other.example.com").fails();
    lab.denied("other.example.com", 3306);
    assert_eq!(lab.internet.contacts().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn postgresql_answers_a_query() {
    let lab = lab(&["db.example.com:5432"]);
    let versions =
        std::fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path().join("bin"));
    let programs =
        versions.filter(|folder| folder.join("initdb").exists()).max().expect("a PostgreSQL server");
    let (far, data) = (&lab.internet.machine, lab.root().join(lab::USER).join("data"));
    let program =
        |line: &str| far.command(&format!("{}/{line} -D", programs.display())).arg(&data).uid(USER_ID);
    program("initdb --no-sync --auth=trust --username=lab").ok();
    std::fs::write(data.join("pg_hba.conf"), "host all all all trust\n").unwrap();
    let _server = program("postgres -h * -c unix_socket_directories= -c fsync=off").spawn();
    let psql = |host: &str| format!("psql -XAt -U lab -d postgres -h {host} -c");
    lab::eventually("it is ready", || far.command(&psql("127.0.0.1")).arg("select 1").output().code() == 0);

    assert_eq!(lab.run(&psql("db.example.com")).arg("select 6 * 7").ok(), "42");
    lab.run(&psql("other.example.com")).arg("select 6 * 7").fails();
    lab.denied("other.example.com", 5432);
    assert_eq!(lab.internet.contacts().iter().filter(|packet| packet.address != "127.0.0.1").count(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn port_443_takes_tls_with_a_name_and_port_80_takes_http() {
    let lab = lab(&["good.example.com:80, 443"]);
    let script = r"
        def answer(port, data):
            stream = connect('good.example.com', port)
            stream.sendall(data)
            return attempt(lambda: stream.recv(12))
        for port, data in [(443, b'SSH-2.0-probe\r\n'), (443, client_hello(WEB)), (80, b'\0\1\2\3\r\n\r\n')]:
            assert answer(port, data) != 'TIMEOUT'";
    lab.python(script).ok();
    assert_eq!(lab.internet.contacts(), []);
    assert_eq!(crate::total(&lab.decisions("deny")), 3);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn protocol_tcp_lets_anything_through_on_443() {
    let lab = lab(&[]);
    lab.network("allow: [{host: good.example.com, protocol: tcp}]");
    lab.python(
        "s = connect('good.example.com', 443); s.sendall(b'SSH-2.0-probe'); attempt(lambda: s.recv(1))",
    )
    .ok();
    assert_eq!(lab.allowed("good.example.com", 443)["protocol"], "tcp");
    assert_eq!(lab.internet.contacts().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_rule_opens_only_its_ports() {
    let lab = lab(&["good.example.com:\"8000-8001\""]);
    for port in [8000, 8001, 8002] {
        lab.internet.tcp(port, |mut stream| stream.write_all(b"open\n"));
    }
    let script = r"
        greeting = lambda port: read_until(connect('good.example.com', port), b'\n')
        assert greeting(8000) == greeting(8001) == b'open\n'
        refused(lambda: greeting(8002))
        refused(lambda: https('good.example.com'))";
    lab.python(script).ok();
    lab.denied("good.example.com", 8002);
    assert_eq!(lab.internet.contacts().iter().map(|packet| packet.port).collect::<Vec<_>>(), [8000, 8001]);
}
