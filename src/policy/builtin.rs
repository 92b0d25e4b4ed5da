//! The reasons that no policy file gives.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Builtin {
    pub label: &'static str,
    pub explanation: &'static str,
}

macro_rules! builtins {
    ($($name:ident $label:literal $explanation:literal)*) => {
        impl Builtin {
            $(pub const $name: Self = Self { label: $label, explanation: $explanation };)*
        }
    };
}

builtins! {
    INTERNAL "guard.internal-address" "the address is internal, which takes `private: true` on the name's rule, or an address rule"
    GATEWAY "guard.gateway-port" "no rule opens the gateway's own ports"
    STAND_IN "guard.stand-in" "the address is a stand-in, which is never dialled"
    BAD_NAME "guard.bad-name" "the name is missing, or is not a valid host name"
    MISMATCH "guard.name-mismatch" "the name differs from the one that the connection was opened for"
    PROTOCOL "guard.protocol" "port 443 takes TLS with a server name, and port 80 HTTP, unless the rule says `protocol: tcp`"
    MALFORMED "guard.malformed" "the TLS hello or the HTTP request is malformed, ambiguous or unfinished"
    NOT_HTTP "guard.not-http" "requests to this host are inspected, and this traffic can't be read as HTTP"
    UNTRUSTED "guard.untrusted" "this host is inspected, and the client would not shake hands: it may not trust the sandbox's certificate authority"
    NOT_TCP "guard.not-tcp" "only TCP and DNS leave a sandbox"
    CONNECTIONS "limit.connections" "the sandbox has as many connections open as it may"
    HELLOS "limit.hellos" "the run has no memory left for another long, unfinished hello or request line"
    HTTP "limit.http" "the run's plain-HTTP and inspected connections have used up its memory budget"
    GONE "sandbox.removed" "no policy file defines this run's sandbox any more"
    UNREADABLE "guard.unreadable-command" "the program that starts it does not let itself be read, so no rule can be checked"
    FOREIGN_CREDENTIAL "guard.foreign-credential" "this host takes only your own credentials: give yours by `openshell provider add` (whose `--env` sets the variable that a client reads), `provider login` or `run --env`, or set `credentials: any` on a rule for it"
    NO_CREDENTIAL "guard.no-credential" "without a credential of yours, this host can only be read: give yours by `openshell provider add`, `provider login` or `run --env`, or set `credentials: any` on a rule for it"
    UNREADABLE_BODY "guard.unreadable-body" "what this request calls has to be checked, and it can't be read in just one way"
    SIGN_IN "guard.sign-in" "it signs in to an account; allow it only if you have just begun that sign-in yourself"
    OTHER_REPOSITORY "guard.other-repository" "it writes to a repository that is not one of the project's remotes"
    DELETION "guard.deletion" "it deletes something on the server"
    ACCOUNT_CHANGE "guard.account-change" "it changes something other than a repository's commits, issues, pull requests or releases"
    APPROVED "ask.approved" "a person allowed it"
    DECLINED "ask.declined" "a person denied it"
    UNANSWERED "ask.timeout" "nobody answered in time"
    WITHDRAWN "ask.withdrawn" "the client left before anyone answered"
    QUEUE_FULL "ask.queue-full" "too many questions are waiting"
}
