//! Rules that are limited to a program.

use crate::{lab, user_lab};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_rule_serves_its_program_and_what_that_starts() {
    for lab in [lab(&[]), user_lab(&[])] {
        // /bin is a link to /usr/bin.
        lab.network("allow:\n- {host: a.example.com, process: /bin/curl}\n- {host: b.example.com, process: \"/usr/*/timeout\"}");
        lab.run("curl -sS https://a.example.com/").ok();
        lab.run("timeout 20 sh -c").arg("curl -sS https://b.example.com/; exit").ok();
        lab.openshell("policy check a.example.com --process /usr/bin/curl").ok();
        lab.openshell("policy check a.example.com").exits(1);
        let served = lab.internet.contacts().len();

        lab.run("curl -s https://b.example.com/").fails();
        lab.sh("cp /usr/bin/curl . && ./curl -s https://a.example.com/").fails();
        let disguised = "open('/proc/self/comm', 'w').write('curl'); refused(lambda: https('a.example.com'))";
        lab.run("bash -c")
            .arg(format!("exec -a /usr/bin/curl python3 -Bc \"from probe import *; {disguised}\""))
            .ok();
        assert_eq!(lab.internet.contacts().len(), served);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_a_program_of_another_user_is_identified_through_the_jailer() {
    let lab = lab(&[]);
    lab.network("allow: [{host: a.example.com, process: /usr/bin/curl}]");
    lab.run("curl -sS https://a.example.com/").flags(&format!("--user {}", lab::USER)).ok();
    assert_eq!(lab.allowed("a.example.com", 443)["exe"], "/usr/bin/curl");
}
