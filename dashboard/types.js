// The shapes of the API's replies. Only the type checker reads this file.

/** @typedef {"allow" | "deny" | "ask" | "audit"} Decision */

/**
 * @typedef {object} LogEvent
 * @property {number} id
 * @property {string} time
 * @property {number} count
 * @property {string} kind
 * @property {Decision} [decision]
 * @property {string} sandbox
 * @property {string} run
 * @property {string} [host] Only a decision has one.
 * @property {number} port
 * @property {string} [protocol]
 * @property {string} [address]
 * @property {string} [method]
 * @property {string} [path]
 * @property {string} trigger
 * @property {number} pid
 * @property {string} exe
 * @property {string} rule
 * @property {string} source
 * @property {string} [hint]
 * @property {string} [message]
 * @property {string} [error]
 */

/**
 * @typedef {object} EventDetails
 * @property {string | null} command
 * @property {{sent: number, received: number, seconds: number, open: boolean} | null} traffic
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} last_reload
 * @property {Problem[] | null} reload_error
 * @property {Sandbox[]} sandboxes
 * @property {Run[]} runs
 * @property {Record<string, string | null>} health
 */

/** @typedef {{severity: string, file: string, line: number, message: string, fix: string, excerpt: string}} Problem */
/** @typedef {{name: string, file: string, default: Decision, audit: boolean, allow: number, deny: number, ask: number}} Sandbox */
/** @typedef {{id: string, kind: string, capture: string, sandbox: string, project: string | null, has_project_layer: boolean, command: string, audit: boolean, started: string, connections: number}} Run */
/** @typedef {{pid: number, exe: string, trigger: string, command: string}} Process */
/** @typedef {{minute: number, counts: Partial<Record<Decision, number>>}} Minute */
/** @typedef {LogEvent & {allowed_now: boolean}} Blocked */
/** @typedef {{blocked: Blocked[], timeline: Minute[]}} Summary */

/**
 * @typedef {object} Connection
 * @property {number} id
 * @property {string} sandbox
 * @property {string} target
 * @property {string} protocol
 * @property {string | null} address
 * @property {string} trigger
 * @property {number} pid
 * @property {number} sent
 * @property {number} received
 * @property {number} seconds
 */

/**
 * @typedef {object} Rule
 * @property {Decision} action
 * @property {string} host
 * @property {string} ports
 * @property {string} conditions
 * @property {string} [comment]
 * @property {string} layer
 * @property {string} source
 * @property {number} hits
 */

/**
 * @typedef {object} Verdict
 * @property {string | null} layer
 * @property {string} target
 * @property {string} sandbox
 * @property {Decision} decision
 * @property {string} rule
 * @property {string} source
 * @property {[string, string] | null} request
 * @property {string} hint
 * @property {boolean} inspected
 */

/**
 * @typedef {object} Edit
 * @property {"allow" | "deny"} action
 * @property {string} target
 * @property {string} sandbox
 * @property {boolean} [private]
 * @property {boolean} [tcp]
 * @property {string} [method]
 * @property {string} [path]
 */

/** @typedef {{file: string, line: number, removed: string[], added: string[]}} Change */

/**
 * @typedef {object} Question
 * @property {number} id
 * @property {string} host Absent, as is the port, where the question is about a command.
 * @property {number} port
 * @property {string} [command]
 * @property {string} [folder]
 * @property {[string, string] | null} request
 * @property {string[]} overrides
 * @property {string} [file] The path that is asked for.
 * @property {string} [mode]
 * @property {string} [reason] That of an `openshell request`.
 * @property {string[]} calls Tools, GraphQL fields or refs, with their arguments.
 * @property {string} why The reason of a guard that asks.
 * @property {string} sandbox
 * @property {string} trigger
 * @property {string} exe
 * @property {string} expires
 * @property {number} waiting
 */

export {};
