//! GraphQL over HTTP. Every operation of a document counts, whichever one `operationName` chooses.

use std::collections::{HashMap, HashSet};

use apollo_parser::{
    Parser,
    cst::{self, CstNode},
};
use serde_json::{Map, Value};

use super::{
    Call, Effect, Head, Kind, MAX_CALLS, Unreadable, github,
    json::{self, field},
};

const MAX_DEPTH: usize = 100;
const MAX_TOKENS: usize = 100_000;
/// How many bytes a request's variables may come to, each counted as often as it is used.
const MAX_EXPANSION: usize = 2 * super::MAX_BODY;
/// Each names a document that the server has stored.
const STORED: [&str; 5] = ["documentId", "doc_id", "queryId", "operationId", "query_hash"];
const INVALID: Unreadable = Unreadable("its GraphQL is not valid, or is too large or too deeply nested");
const PERSISTED: Unreadable = Unreadable("it names a stored GraphQL document, whose text can't be seen");

/// Reads the messages of one request, within limits that hold for them all.
pub struct Reader<'a> {
    head: &'a Head<'a>,
    /// The parameters of its URL, as a message.
    in_url: Map<String, Value>,
    names_graphql: bool,
    /// What is left of `MAX_EXPANSION`, and of `MAX_TOKENS` for the work on fragments.
    room: usize,
    steps: usize,
}

impl<'a> Reader<'a> {
    pub fn new(head: &'a Head<'a>) -> Result<Self, Unreadable> {
        let mut in_url = Map::new();
        for (name, value) in parameters(head) {
            let value = match &*name {
                "variables" | "extensions" => json::parse(value.as_bytes())?,
                _ => value.into(),
            };
            if in_url.insert(name, value).is_some() {
                return Err(Unreadable("its URL has a GraphQL parameter twice"));
            }
        }
        Ok(Self { head, in_url, names_graphql: names_graphql(head), room: MAX_EXPANSION, steps: MAX_TOKENS })
    }

    /// For a request with no body. There are no calls if it is not GraphQL.
    pub fn in_query(&mut self) -> Result<Vec<Call>, Unreadable> {
        match std::mem::take(&mut self.in_url) {
            message if message.is_empty() => Ok(Vec::new()),
            message => calls(self, &message.into()),
        }
    }

    pub fn in_body(&mut self, message: &Value) -> Result<Vec<Call>, Unreadable> {
        if !self.in_url.is_empty() {
            Err(Unreadable("it has GraphQL parameters in its URL, and a body too"))
        } else if message.is_array() {
            Err(Unreadable("its batch holds another"))
        } else {
            calls(self, message)
        }
    }
}

/// Whether the path is surely that of GraphQL, such as `/api/graphql`. Only there is a query taken to change nothing.
pub fn is_endpoint(head: &Head) -> bool {
    head.paths.iter().all(|path| path.ends_with("/graphql") && path.matches('/').count() <= 2)
        && (github::is_graphql(head) || !github::is_github(head.host))
}

/// Those of the URL that mean something to GraphQL. Some servers also split at `;`, and read `a[b]` as part of `a`.
fn parameters<'a>(head: &Head<'a>) -> impl Iterator<Item = (String, String)> + 'a {
    let has_id = names_graphql(head);
    let pairs = head.query.split(';').flat_map(|part| form_urlencoded::parse(part.as_bytes()).into_owned());
    pairs.filter(move |(name, _)| {
        let name = name.trim_start_matches('[').split(['[', ']']).next().unwrap_or_default();
        let mut known =
            ["query", "variables", "extensions"].into_iter().chain(STORED).chain(has_id.then_some("id"));
        known.any(|known| json::is_alike(name, known))
    })
}

fn names_graphql(head: &Head) -> bool {
    head.paths.iter().any(|path| path.to_ascii_lowercase().contains("graphql"))
}

fn calls(reader: &mut Reader, message: &Value) -> Result<Vec<Call>, Unreadable> {
    let mut is_stored =
        field(field(message, "extensions")?.unwrap_or(&Value::Null), "persistedQuery")?.is_some();
    for key in STORED {
        is_stored |= field(message, key)?.is_some();
    }
    let text = match field(message, "query")? {
        _ if is_stored => return Err(PERSISTED),
        None if reader.names_graphql => return Err(PERSISTED),
        None => return Ok(Vec::new()),
        Some(_) if field(message, "id")?.is_some() => return Err(PERSISTED),
        Some(text) => text.as_str().ok_or(INVALID)?,
    };
    // Parsers disagree on whether a lone carriage return ends a comment.
    if text.split("\r\n").any(|line| line.contains(['\r', '\0'])) {
        return Err(INVALID);
    }
    let variables = match field(message, "variables")? {
        Some(Value::Object(variables)) => variables,
        None | Some(Value::Null) => &Map::new(),
        Some(_) => return Err(Unreadable("its GraphQL variables are not an object")),
    };
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    let calls = tree.errors().next().is_none().then(|| read(&tree.document(), variables, reader)).flatten();
    calls.filter(|calls| !calls.is_empty()).ok_or(INVALID)
}

fn read(document: &cst::Document, variables: &Map<String, Value>, reader: &mut Reader) -> Option<Vec<Call>> {
    let (mut operations, mut fragments) = (Vec::new(), HashMap::new());
    for definition in document.definitions() {
        match definition {
            cst::Definition::OperationDefinition(operation) => operations.push(operation),
            cst::Definition::FragmentDefinition(fragment) => {
                let name = fragment.fragment_name()?.name()?.text().to_string();
                fragments.insert(name, fragment.selection_set()?).is_none().then_some(())?;
            }
            _ => return None,
        }
    }
    let mut calls = Vec::new();
    for operation in operations {
        let kind = match operation.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => "mutation",
            Some(kind) if kind.subscription_token().is_some() => "subscription",
            _ => "query",
        };
        let declared =
            operation.variable_definitions().into_iter().flat_map(|list| list.variable_definitions());
        let mut values = Values { variables, defaults: Map::new(), room: &mut reader.room };
        for (variable, default) in declared.filter_map(|one| one.variable().zip(one.default_value())) {
            let default = values.of(default.value()?)?;
            values.defaults.insert(variable.text().to_string(), default).is_none().then_some(())?;
        }
        for field in top_fields(operation.selection_set()?, &fragments, &mut reader.steps)? {
            let arguments = field.arguments().into_iter().flat_map(|list| list.arguments());
            let arguments = values.object(arguments.map(|argument| (argument.name(), argument.value())))?;
            let name = field.name()?.text().to_string();
            let effect = if kind == "mutation" { Effect::Other } else { Effect::Read };
            let mut call = Call::new(Kind::Graphql(format!("{kind}:{name}")), effect);
            call.arguments = json::shown(&arguments);
            if kind == "mutation" && github::is_graphql(reader.head) {
                (call.effect, call.nodes) = (github::mutation_effect(&name), github::node_ids(&arguments));
            }
            calls.push(call);
            (calls.len() <= MAX_CALLS).then_some(())?;
        }
    }
    Some(calls)
}

/// With those that fragments bring, whatever their directives and type conditions. `steps` bounds the work.
fn top_fields(
    selections: cst::SelectionSet,
    fragments: &HashMap<String, cst::SelectionSet>,
    steps: &mut usize,
) -> Option<Vec<cst::Field>> {
    let (mut fields, mut pending, mut spread) = (Vec::new(), vec![selections], HashSet::new());
    while let Some(selections) = pending.pop() {
        for selection in selections.selections() {
            *steps = steps.checked_sub(1)?;
            match selection {
                cst::Selection::Field(field) => fields.push(field),
                cst::Selection::InlineFragment(fragment) => pending.push(fragment.selection_set()?),
                cst::Selection::FragmentSpread(fragment) => {
                    let (name, inner) =
                        fragments.get_key_value(fragment.fragment_name()?.name()?.text().as_str())?;
                    pending.extend(spread.insert(name).then(|| inner.clone()));
                }
            }
        }
    }
    Some(fields)
}

/// Turns an operation's arguments into JSON, with its variables filled in.
struct Values<'a> {
    variables: &'a Map<String, Value>,
    defaults: Map<String, Value>,
    /// What is left of `MAX_EXPANSION`.
    room: &'a mut usize,
}

impl Values<'_> {
    fn of(&mut self, value: cst::Value) -> Option<Value> {
        let value = match value {
            cst::Value::ListValue(list) => return list.values().map(|item| self.of(item)).collect(),
            cst::Value::ObjectValue(object) => {
                return self.object(object.object_fields().map(|field| (field.name(), field.value())));
            }
            cst::Value::Variable(variable) => {
                let name = variable.text();
                let given = self.variables.get(name.as_str()).or(self.defaults.get(name.as_str()));
                given.cloned().unwrap_or_default()
            }
            cst::Value::StringValue(text) => String::from(text).into(),
            other => {
                let text = other.syntax().first_token()?.text().to_owned();
                serde_json::from_str(&text).unwrap_or(text.into())
            }
        };
        *self.room = self.room.checked_sub(value.to_string().len().max(size_of::<Value>()))?;
        Some(value)
    }

    fn object(
        &mut self,
        fields: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    ) -> Option<Value> {
        let mut object = Map::new();
        for (name, value) in fields {
            object.insert(name?.text().to_string(), self.of(value?)?).is_none().then_some(())?;
        }
        Some(object.into())
    }
}
